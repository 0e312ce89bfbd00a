import { init } from "echarts";
import { formatNumber } from "./markdown";
import { median, type TableData } from "./table";

const WIDTH_PX = 820;
const BAR_PX = 20;
const ROW_GAP_PX = 14;
const MARGINS_PX = 120;
/** From the Okabe-Ito palette, which colour-blind readers can tell apart. */
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"];

/** A bar chart of a table's medians, as SVG. */
export function barChart({ title, columns, rows }: TableData, chart: NonNullable<TableData["chart"]>): string {
  const drawn = chart.columns.filter((key) => rows.some(({ samples }) => samples[key]));
  const rowPx = BAR_PX * (chart.stacked ? 1 : drawn.length) + ROW_GAP_PX;
  const canvas = init(null, null, {
    renderer: "svg",
    ssr: true,
    width: WIDTH_PX,
    height: MARGINS_PX + rows.length * rowPx,
  });
  canvas.setOption({
    animation: false,
    backgroundColor: "#fff",
    color: COLOURS,
    // Without a browser, ECharts lays text out by Arial's widths, and a wider font would be cut off.
    textStyle: { fontFamily: "Arial, Helvetica, Liberation Sans, sans-serif" },
    title: { text: title, left: 8, top: 8, textStyle: { fontSize: 14 } },
    legend: { show: drawn.length > 1, left: 8, top: 34, itemGap: 36 },
    grid: { left: 48, outerBoundsMode: "same", right: 64, top: 68, bottom: 12 },
    xAxis: { type: "value", name: chart.unit, nameLocation: "middle", nameGap: 28 },
    yAxis: { type: "category", inverse: true, data: rows.map(({ label }) => label) },
    series: drawn.map((key) => ({
      type: "bar",
      name: columns[key],
      stack: chart.stacked ? "all" : undefined,
      data: rows.map(({ samples }) => median(samples[key] ?? [])),
      label: {
        show: !chart.stacked,
        position: "right",
        formatter: ({ value }: { value: number }) => formatNumber(value),
      },
    })),
  });
  const svg = canvas.renderToSVGString();
  canvas.dispose();
  return svg;
}
