import { WarrenError } from "./errors";
import { didYouMean, isNearMiss, isRespelling } from "./near-miss";

/** Has a key for every name of an interface of options, so the compiler keeps the two in step. Defaults will do. */
export type OptionNames<Options> = Record<keyof Options, unknown>;

/**
 * An application's options as a plain record. They may be a class's instance, have getters, or inherit from defaults.
 * What `Object.prototype` has been given is no option, `null` is an option that is not set, and a method keeps its `this`.
 *
 * Throws on a near miss of a name. Other unknown names are not even read, so one object can serve several functions.
 * `path` is what stands before a nested option's name in an error, such as `"limits."`.
 */
export function ownOptions<Options extends object>(given: Options, names: OptionNames<Options>, path = ""): Options {
  if (typeof given !== "object" || given === null) return given;
  const members = membersOf(given);
  const options: Record<string, unknown> = {};
  for (const name of Object.keys(names)) {
    const value: unknown = members.has(name) ? Reflect.get(given, name) : undefined;
    // A logger can be a function with methods, which binding would lose.
    options[name] = typeof value === "function" && name !== "logger" ? value.bind(given) : (value ?? undefined);
  }
  for (const [name, isField] of members) {
    const meant = Object.hasOwn(options, name) ? undefined : optionMeantBy(name, isField, options);
    if (meant) throw new WarrenError("INVALID_OPTION", didYouMean("option", path + name, path + meant));
  }
  return options as Options;
}

/** The names that an object has or inherits, and whether each is a field, unlike a class's methods and getters. */
function membersOf(given: object): Map<string, boolean> {
  const members = new Map<string, boolean>();
  let from: object | null = given;
  for (; from !== null && from !== Object.prototype; from = Reflect.getPrototypeOf(from)) {
    for (const name of Object.getOwnPropertyNames(from)) {
      if (!members.has(name)) members.set(name, Object.prototype.propertyIsEnumerable.call(from, name));
    }
  }
  return members;
}

function optionMeantBy(name: string, isField: boolean, options: Record<string, unknown>): string | undefined {
  // Such a field is private by convention, and mostly stands behind a getter with the option's name.
  if (name.startsWith("_")) return undefined;
  return Object.keys(options).find((known) => {
    // Beside the option itself, `exchanges` or `URL` is the application's own, but `requirelog` tries to override it.
    if (options[known] !== undefined) return name[0] === known[0] && name.toLowerCase() === known.toLowerCase();
    // A class's `parse()` is no slip for `parser`.
    return isField ? isNearMiss(name, known) : isRespelling(name, known);
  });
}
