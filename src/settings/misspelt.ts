import { didYouMean, isNearMiss } from "../../adapters/internal/pure";

/** Kubernetes sets `<SERVICE>_PORT` to such a value for every service, whatever its name. */
const SERVICE_LINK = /^(?:tcp|udp|sctp):\/\//;
/** Spaces, and whatever is not ASCII, such as a byte-order mark in any decoding. */
const STRAY_CHARACTERS = /[^!-~]/g;

/**
 * Describes each variable that is set under a near miss of a known name. An environment is shared with other programs,
 * so a name that is merely unknown is no fault.
 */
export function misspeltVariables(names: string[], environment: Record<string, string | undefined>): string[] {
  // Beside the variable itself, a similar name is another program's, as `APP_KEY` is beside `API_KEY`.
  const unset = names.filter((known) => environment[known] === undefined);
  return Object.entries(environment).flatMap(([name, value]) => {
    if (value === undefined || names.includes(name)) return [];
    const visible = name.replace(STRAY_CHARACTERS, "");
    if (names.includes(visible)) {
      const advice = "Remove the stray characters, such as the byte-order mark that an editor puts before a file";
      return `${didYouMean("variable", name, visible)} ${advice}`;
    }
    // Shells and build tools have variables of one lower-case word, such as `host`, and private ones that start with `_`.
    if (/^(?:[a-z]+$|_)/.test(name) || SERVICE_LINK.test(value)) return [];
    const meant = unset.find((known) => isNearMiss(name, known));
    return meant ? didYouMean("variable", name, meant) : [];
  });
}
