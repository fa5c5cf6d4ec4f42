import type {Site} from "./data";
import {button, make, type Child} from "./dom";
import {showInFlame} from "./flame";
import type {View} from "./view";

export interface Column<Row> {
  title: string;
  show: (row: Row, index: number) => Child;
  isText?: boolean;
  /** For a heading that sorts: what a click does, and how the rows stand now if it is by this column. */
  sort?: () => void;
  order?: "ascending" | "descending";
}

export function table<Row>(name: string, columns: Column<Row>[], rows: Row[]): HTMLElement {
  const heads = columns.map(({title, isText, sort, order}, index) => {
    const head = make("th", isText ? "text" : "", sort ? button(`${name} column ${index}`, "plain", sort, title) : title);
    head.scope = "col";
    if (order) head.setAttribute("aria-sort", order);
    return head;
  });
  const body = make("tbody", "");
  rows.forEach((row, index) =>
    body.append(make("tr", "", ...columns.map(({show, isText}) => make("td", isText ? "text" : "", show(row, index))))));
  return make("div", "scroll", make("table", "", make("thead", "", make("tr", "", ...heads)), body));
}

/** The user's own line leads, and is a link to the flame graph in this view. */
export function siteCell(site: Site, inView?: Partial<View>, mostLines = site.length): HTMLElement {
  if (site.length === 0) return make("div", "site faint", "all smaller sites");
  return make("div", "site", ...site.slice(0, mostLines).map(([relation, name, place], index) => make("div", index === 0 ? "" : "faint",
    relation === "" ? "" : `${relation} `,
    index === 0 && inView ? button(`site ${site.join()}`, "link", () => showInFlame(site, inView), name) : name,
    place === "" ? "" : make("span", "faint", ` ${place}`))));
}

export const siteColumn = <Row extends {site: Site}>(inView?: Partial<View>): Column<Row> =>
  ({title: "site", isText: true, show: (row) => siteCell(row.site, inView)});
