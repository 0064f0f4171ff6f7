export default {
  // Once for the widget, however many views of it the page has.
  initialize({ model }) {
    model.on("msg:custom", ({ name }, [content]) => {
      const link = Object.assign(document.createElement("a"), {
        href: URL.createObjectURL(new Blob([content])),
        download: name,
      });
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    });
  },
  render({ el }) {
    el.style.display = "none";
  },
};
