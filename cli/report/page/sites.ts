// The table of sites, for the view's time.
import {data} from "./data";
import {byId, make} from "./dom";
import {count} from "./format";
import {addAmounts, formats, labelOf, noAmounts, type Amounts, type Measured} from "./measure";
import {siteColumn, table, type Column} from "./table";
import {change, figures, view} from "./view";

const mostRows = 100;

export function drawSites({groups}: Measured): void {
  const sums = new Map<number, Amounts>();
  for (const {site, amounts} of groups) {
    const sum = sums.get(site) ?? noAmounts();
    addAmounts(sum, amounts);
    sums.set(site, sum);
  }
  const rows = [...sums].filter(([, amounts]) => figures.some((figure) => amounts[figure] !== 0))
    .map(([site, amounts]) => ({site: data.site_lines[site], amounts}))
    .sort((a, b) => (a.amounts[view.figure] - b.amounts[view.figure]) * (view.rising ? 1 : -1));
  const columns = figures.map((figure): Column<(typeof rows)[number]> => ({
    title: labelOf(figure, view),
    show: ({amounts}) => (amounts[figure] === 0 ? "" : formats[figure](amounts[figure])),
    sort: () => change({figure, rising: figure === view.figure ? 1 - view.rising : 0}),
    order: figure !== view.figure ? undefined : view.rising ? "ascending" : "descending",
  }));
  byId("sites").replaceChildren(table("sites", [siteColumn({}), ...columns], rows.slice(0, mostRows)),
    rows.length > mostRows ? make("p", "faint", `The first ${mostRows} of ${count(rows.length)} sites.`) : "");
}
