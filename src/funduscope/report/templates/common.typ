// Strings in `data` are typeset as text and never evaluated as markup.
#let data = json(bytes(sys.inputs.content))
#let (ink, muted, rule, accent) = ("#1b2430", "#5a6675", "#dde2e8", "#0b5fa5").map(rgb)
#let tones = (refer: rgb("#b23c00"), unknown: rgb("#7a5c00"), clear: accent)
// The first installed family is used. The last is embedded in Typst, for systems without fonts.
#let fonts = ("DejaVu Sans", "Segoe UI", "Helvetica Neue", "Liberation Sans", "Libertinus Serif")

#let small(body) = text(7pt, fill: muted, body)
#let embedded-image(name, ..options) = image(name + ".svg", ..options)
#let photograph(name, height) = block(
  fill: black, embedded-image(name, width: 100%, height: height, fit: "contain"),
)

// A heading and its body, which a page break never separates.
#let section(title, body) = block(breakable: false, width: 100%, above: 11pt, {
  heading(title)
  body
})

#let verdict-box(tone, title, body) = {
  let colour = tones.at(tone)
  block(width: 100%, inset: (x: 10pt, y: 8pt), fill: colour.lighten(94%), stroke: (left: 3pt + colour), {
    par(text(14pt, fill: colour, weight: "bold", title))
    body
  })
}

#let legend(entries) = for (name, colour) in entries {
  let swatch = box(width: 6pt, height: 6pt, radius: 1pt, fill: rgb(colour), stroke: 0.4pt + muted)
  box[#swatch #text(7pt, name)#h(6pt)]
}

#let close-ups(entries) = grid(columns: (1fr,) * 8, gutter: 1.5mm, ..entries.map(entry => stack(
  spacing: 3pt,
  embedded-image(entry.file, width: 100%),
  text(6.3pt, fill: muted)[*#entry.letter* #entry.kind \ #entry.detail],
)))

#let page-layout(kind, title, footer, body) = {
  set document(title: title, author: "Funduscope")
  set text(font: fonts, size: 8pt, fill: ink)
  set par(spacing: 7pt)
  set block(spacing: 9pt)
  set page(paper: "a4", margin: (left: 14mm, right: 14mm, top: 13mm, bottom: 22mm), footer-descent: 15%, footer: context small[
    #line(length: 100%, stroke: 0.5pt + rule)
    #let page-count = counter(page).final().first()
    #if page-count > 1 [#title, page #here().page() of #page-count.]
    #footer Funduscope #data.version. \
    *#data.notice*
  ])
  set table(
    stroke: (_, _) => (bottom: 0.5pt + rule),
    inset: (x: 2pt, y: 3.4pt),
    align: (x, _) => if x == 0 { left } else { right },
  )
  show heading: set text(9.5pt)
  show heading: set block(above: 11pt, below: 5pt)
  show regex("[A-Za-z0-9_.]{28}"): run => run + sym.zws // lets long file names wrap

  par(text(7.5pt, fill: accent, weight: "bold", tracking: 0.6pt, upper[Funduscope · #kind]))
  par(text(if title.len() > 80 { 8pt } else { 15pt }, weight: "bold", title))
  body
}
