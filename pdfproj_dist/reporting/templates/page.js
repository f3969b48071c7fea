// MLflow shows a page in a sandboxed frame, which can follow no link, even within itself.
if (!["file:", "http:", "https:"].includes(location.protocol)) {
  for (const link of document.querySelectorAll("a[href]")) {
    const target = link.getAttribute("href");
    if (target.startsWith("#")) {
      link.addEventListener("click", (event) => {
        event.preventDefault();
        document.getElementById(target.slice(1)).scrollIntoView();
      });
    } else {
      link.replaceWith(`${link.textContent} (among the run's artifacts)`);
    }
  }
}

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
