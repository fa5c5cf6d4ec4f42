// Text from a trace enters the page only as text nodes.

export type Child = Node | string;

export function byId<Kind extends HTMLElement = HTMLElement>(id: string): Kind {
  return document.getElementById(id) as Kind;
}

export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag, className: string, ...children: Child[]): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (className !== "") element.className = className;
  for (const child of children) element.append(child);
  return element;
}

/** The key lets the keyboard's focus find it again after it has been drawn anew. */
export function button(key: string, className: string, action: () => void, ...children: Child[]): HTMLButtonElement {
  const element = make("button", className, ...children);
  element.dataset.key = key;
  element.addEventListener("click", action);
  return element;
}

export function keepingFocus(draw: () => void): void {
  const key = (document.activeElement as HTMLElement | null)?.dataset.key;
  draw();
  if (key === undefined || document.activeElement !== document.body) return;
  document.querySelector<HTMLElement>(`[data-key="${CSS.escape(key)}"]`)?.focus({preventScroll: true});
}

/** A page that came over plain HTTP has no clipboard API, and a browser may refuse it. The text is then selected. */
export function copyable(text: string): HTMLElement {
  const code = make("code", "", text);
  const copy = button(`copy ${text}`, "", () => {
    Promise.resolve().then(() => navigator.clipboard.writeText(text)).then(() => (copy.textContent = "Copied"), () => {
      getSelection()?.selectAllChildren(code);
      copy.textContent = "Selected: press Ctrl+C";
    });
  }, "Copy");
  return make("span", "copyable", code, copy);
}

export const themeColour = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
