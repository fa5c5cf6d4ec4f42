// Finding a view that has something: a site that was clicked, or a name that was searched for.
import {data, usedSpaces, type Site} from "./data";
import {measure, type Measured} from "./measure";
import {wholeTime, type Figure, type View} from "./view";

type Group = Measured["groups"][number];

export const frameCount = data.callers_and_names.length / 2;
export const callerOf = (frame: number): number => data.callers_and_names[2 * frame];
export const nameNumberOf = (frame: number): number => data.callers_and_names[2 * frame + 1];

/** From the frame up to the root, without that. */
export function pathOf(frame: number): number[] {
  const path: number[] = [];
  for (; frame !== 0; frame = callerOf(frame)) path.push(frame);
  return path;
}

/** The view nearest to `wanted` in which a group passes `test`, and the largest such group. */
export function nearestView(wanted: View, test: (group: Group) => boolean): {view: View; group: Group} | undefined {
  for (const scope of [wanted, {...wanted, ...wholeTime}, {...wanted, ...wholeTime, process: -1}]) {
    const inSpaces = [...new Set([wanted.space, ...usedSpaces])].map((space) => ({space, groups: measure({...scope, space}).groups.filter(test)}));
    for (const {space, groups} of inSpaces) {
      for (const figure of new Set<Figure>([wanted.figure, "peak", "end", "allocated", "allocations"])) {
        const group = groups.reduce<Group | undefined>((best, each) => (each.amounts[figure] > (best?.amounts[figure] ?? 0) ? each : best), undefined);
        if (group) return {view: {...scope, space, figure}, group};
      }
    }
  }
  return undefined;
}

/** A view that is zoomed to the site's own call: the library's beneath the user's line, if it has one. */
export function viewOfSite(site: Site, wanted: View): View | undefined {
  const isLike = (lines: number): ((group: Group) => boolean) => {
    const key = (other: Site): string => JSON.stringify(other.slice(0, lines)), own = key(site);
    const matches = data.site_lines.map((other) => key(other) === own);
    return (group) => matches[group.site];
  };
  const found = nearestView(wanted, isLike(site.length)) ?? nearestView(wanted, isLike(1));
  if (!found) return undefined;
  const path = pathOf(found.group.frame), isNamed = (name: string) => (frame: number): boolean => data.names[nameNumberOf(frame)] === name;
  const line = path.findIndex(isNamed(site[0][1])), call = site[1]?.[0] === "in" ? path.slice(0, line).reverse().find(isNamed(site[1][1])) : undefined;
  const isPython = line >= 0 && data.users_names.includes(nameNumberOf(path[line]));
  return {...found.view, frame: (isPython ? call : undefined) ?? path[line] ?? found.group.frame, search: site[0][1]};
}
