// The comparison with an earlier run.
import {data, spaces, type Changed, type Figures, type Space} from "./data";
import {byId, make, type Child} from "./dom";
import {formatOfKey, signed} from "./format";
import {siteCell, table} from "./table";
import {change, view, wholeTime, type Figure} from "./view";

const mostRows = 5;
const lists: Record<string, {key: string; figure: Figure}> = {
  peak: {key: "peak_bytes", figure: "peak"}, leaked: {key: "leaked_bytes", figure: "end"},
  frequent: {key: "allocations", figure: "allocations"}, short_lived: {key: "short_lived", figure: "short_lived"},
  fallbacks: {key: "fallbacks", figure: "allocations"}, failures: {key: "failures", figure: "allocations"},
};

export function drawChanges(): void {
  const {diff} = data, {key, figure} = lists[view.change], format = formatOfKey(key);
  byId("changes").hidden = !diff;
  if (!diff) return;
  byId<HTMLSelectElement>("change").value = view.change;
  const difference = (before: number, after: number): Child =>
    make("b", after > before ? "more" : after < before ? "less" : "", signed(format)(after - before));

  const totals = (["resident", ...spaces] as const).map((name) => ({name, ...(diff[name] as {before: Figures; after: Figures})}))
    .filter(({before, after}) => before[key] + after[key] > 0);
  byId("totals").replaceChildren(...totals.map(({name, before, after}) => make("div", `card ${name}`,
    difference(before[key], after[key]), ` ${name}`, make("p", "faint", `${format(before[key])} → ${format(after[key])}`))));

  const sites = spaces.flatMap((space) => diff[space].sites[view.change].map((site) => ({...site, space})));
  const list = (title: string, sign: number): HTMLElement => {
    const size = ({before, after}: Changed): number => sign * (after - before);
    const rows = sites.filter((site) => size(site) > 0).sort((a, b) => size(b) - size(a)).slice(0, mostRows);
    return make("div", "", make("h3", "", title), rows.length === 0 ? make("p", "faint", "Nothing.") :
      table<Changed & {space: Space}>(title, [
        {title: "site", isText: true, show: ({site, space, after}) =>
          siteCell(site, after === 0 ? undefined : {...wholeTime, process: -1, space, figure}, 2)},
        {title: "change", show: ({before, after, space}) =>
          make("div", "", difference(before, after), make("div", "faint", `${space}, to ${format(after)}`))},
      ], rows));
  };
  byId("movers").replaceChildren(list("Grew most", 1), list("Shrank most", -1));
}

byId("change").append(...Object.entries(lists).map(([name, {key}]) => new Option(data.labels[key], name)));
byId("change").addEventListener("change", () => change({change: byId<HTMLSelectElement>("change").value}));
