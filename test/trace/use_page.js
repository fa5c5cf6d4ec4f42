// Uses the report on the subject known_sites as a reader would, and replaces the page by what worked.
(async () => {
  const results = [];
  const check = (name, holds) => results.push(holds ? name : `NOT-${name}`);
  const pause = () => new Promise((resolve) => setTimeout(resolve, 200));
  const one = (selector) => document.querySelector(selector);
  const frames = () => [...document.querySelectorAll("#flame g.frame")];
  const frame = (name) => frames().find((g) => g.getAttribute("name") === name);
  const set = (selector, value, type) => {
    one(selector).value = value;
    one(selector).dispatchEvent(new Event(type));
    return pause();
  };
  try {
    await pause();
    check("text", !one("img") && one("h1").textContent.includes("<img src=x"));

    const canvas = one("#timeline canvas");
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    check("timeline", pixels.some((red, i) => i % 4 === 0 && red < 60 && pixels[i + 2] > 180));

    await set("#search", "HOLDS_the(", "input");
    await set("#search", "HOLDS_the", "input");
    check("search", one("#found").textContent.startsWith("Matched: 48.0 MiB") &&
      frame("subject::holds_the_peak").querySelector("rect").getAttribute("fill") === "#f5c400");

    frame("subject::holds_the_peak").dispatchEvent(new MouseEvent("click", {bubbles: true}));
    await pause();
    const wasZoomed = frame("known_sites").classList.contains("fade");
    one("#reset").click();
    await pause();
    check("zoom", wasZoomed && !frame("known_sites").classList.contains("fade"));

    await set("#figure", "allocations", "change");
    const firstSite = () => one("#sites tbody td").textContent;
    check("figure", frame("subject::churns") && firstSite().startsWith("subject::churns"));

    [...document.querySelectorAll("#sites th")].find((head) => head.textContent === "never freed").click();
    check("sort", firstSite().startsWith("subject::leaks"));
  } catch (error) {
    results.push(String(error));
  }
  document.body.textContent = `passed: ${results.join(" ")}`;
})();
