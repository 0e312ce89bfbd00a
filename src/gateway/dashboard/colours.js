const PALETTE = ["#3d82f0", "#f08a3c", "#1db394", "#b56be6", "#e8578a", "#b9a412", "#22aed1", "#8592a8"];
/** Hues this far apart never come close to each other soon. */
const GOLDEN_ANGLE_DEGREES = 137.5;

/** @type {Map<string, string>} */
const colours = new Map();

/**
 * A worker keeps its colour while others come and go, and gets it back after a restart.
 *
 * @param {string | undefined} worker
 */
export function colourOf(worker) {
  if (worker === undefined) return "var(--muted)";
  const colour =
    colours.get(worker) ?? PALETTE[colours.size] ?? `oklch(68% 0.14 ${colours.size * GOLDEN_ANGLE_DEGREES})`;
  colours.set(worker, colour);
  return colour;
}
