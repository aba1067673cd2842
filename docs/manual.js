// The search takes a leading hyphen to mean "without this word", so --max-error would find nothing.
function dropOptionHyphens({ target }) {
  const hyphens = /(^|\s)--(?=\w)/g;
  if (target.matches?.(".md-search__input") && target.value.match(hyphens)) {
    target.value = target.value.replace(hyphens, "$1");
  }
}

for (const event of ["input", "focus"]) {
  document.addEventListener(event, dropOptionHyphens, true);
}
