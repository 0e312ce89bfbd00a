/** A command line that can be pasted into a shell. */
export function shellLine(words: string[]): string {
  return words.map((word) => (/^[\w.:/-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}
