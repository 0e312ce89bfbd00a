import type { Profiler } from "node:inspector";

const WIDTH_PX = 1400;
const ROW_PX = 16;
const CHARACTER_PX = 6.7;
const NARROWEST_PX = 0.5;

/** A flame graph of a V8 profile as SVG, callers above callees, without idle time. Hover over a frame for its share. */
export function flameGraph(title: string, { nodes, samples = [] }: Profiler.Profile): string {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const childrenOf = (node: Profiler.ProfileNode) =>
    (node.children ?? []).map((id) => byId.get(id)!).filter(({ callFrame }) => callFrame.functionName !== "(idle)");

  const totals = new Map<number, number>();
  for (const id of samples) totals.set(id, (totals.get(id) ?? 0) + 1);
  const addUp = (node: Profiler.ProfileNode): number => {
    const total = childrenOf(node).reduce((sum, child) => sum + addUp(child), totals.get(node.id) ?? 0);
    totals.set(node.id, total);
    return total;
  };
  const busySamples = Math.max(1, addUp(nodes[0]!));
  const shareOf = (node: Profiler.ProfileNode) => totals.get(node.id)! / busySamples;

  const frames: string[] = [];
  let rows = 1;
  const draw = (node: Profiler.ProfileNode, x: number, row: number): void => {
    if (shareOf(node) * WIDTH_PX < NARROWEST_PX) return;
    rows = Math.max(rows, row + 1);
    frames.push(frame(node.callFrame, x, row * ROW_PX, shareOf(node)));
    for (const child of childrenOf(node).sort((a, b) => shareOf(b) - shareOf(a))) {
      draw(child, x, row + 1);
      x += shareOf(child) * WIDTH_PX;
    }
  };
  draw(nodes[0]!, 0, 1);

  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH_PX}" height="${rows * ROW_PX}" font-family="monospace" font-size="11">`,
    `<rect width="100%" height="100%" fill="#fff"/>`,
    `<text x="3" y="12">${escapeXml(title)}: busy in ${busySamples} of ${samples.length} samples</text>`,
    ...frames,
    "</svg>",
  ].join("\n");
}

function frame(
  { functionName, url, lineNumber }: Profiler.ProfileNode["callFrame"],
  x: number,
  y: number,
  share: number,
) {
  const name = functionName || "(anonymous)";
  const width = share * WIDTH_PX;
  const colour = url.includes("/node_modules/") ? "#f6c177" : url.startsWith("file:") ? "#8fc7f2" : "#d5d5d5";
  const place = url && ` ${url.replace(/^.*\/(node_modules|dist)\//, "")}:${lineNumber + 1}`;
  return (
    `<g><title>${escapeXml(name + place)} ${(share * 100).toFixed(1)}%</title>` +
    `<rect x="${x.toFixed(1)}" y="${y}" width="${width.toFixed(1)}" height="${ROW_PX}" fill="${colour}" stroke="#fff"/>` +
    `<text x="${(x + 3).toFixed(1)}" y="${y + 12}">${escapeXml(name.slice(0, Math.max(0, (width - 4) / CHARACTER_PX)))}</text></g>`
  );
}

function escapeXml(text: string): string {
  return text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
}
