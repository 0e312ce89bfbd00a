import { accessSync, constants } from "node:fs";
import { delimiter, join, resolve } from "node:path";

/** Where packages put servers that are not on an ordinary user's PATH. */
const SERVER_FOLDERS = ["/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin", "/opt/homebrew/bin"];

/** The full path of a program: in `preferredFolders`, on the PATH, or in a folder for servers. */
export function findBinary(name: string, preferredFolders: string[] = []): string {
  const folders = [...preferredFolders, ...(process.env.PATH ?? "").split(delimiter), ...SERVER_FOLDERS];
  const candidates = name.includes("/") ? [resolve(name)] : folders.filter(Boolean).map((folder) => join(folder, name));
  const found = candidates.find(isExecutable);
  if (found === undefined) throw new Error(`Cannot find the program ${name}. Is it installed?`);
  return found;
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
