const search = document.getElementById("search");
const links = document.querySelectorAll("nav a");
const ops = [...document.querySelectorAll("article")].map((card, i) => ({
  card,
  link: links[i],
  words: card.dataset.words.toLowerCase(),
}));

function filter() {
  const wanted = search.value.toLowerCase().split(/\s+/);
  for (const { card, link, words } of ops) {
    card.hidden = link.hidden = !wanted.every((word) => words.includes(word));
  }
  const shown = ops.filter(({ card }) => !card.hidden).length;
  document.getElementById("shown").value = shown;
  document.getElementById("none").hidden = shown > 0;
}

search.addEventListener("input", () => {
  filter();
  scrollTo(0, 0);
});
addEventListener("pageshow", filter); // a browser may restore the text of the search
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.select();
  }
});
document.querySelector(".dtypes").addEventListener("change", (event) => {
  document.body.dataset.dtype = event.target.value;
});
