#import "common.typ": *
#show: page-layout.with("Diabetic retinopathy screening letter", data.title, data.models)

#text(fill: muted, data.subtitle)

#verdict-box(data.tone, data.action)[
  #for (label, value) in data.summary { par[*#label:* #value] }
  #small[Not assessed: #data.not_assessed.]
]

#let eye-section(eye, figure-size) = {
  let facts = {
    set par(spacing: 5.5pt, leading: 4pt)
    for (label, value) in eye.facts { par[#small(label) \ #value] }
  }
  section([#eye.title #h(6pt) #text(fill: tones.at(eye.tone), eye.verdict)], {
    let figures = eye.figures.map(((name, caption)) => stack(
      spacing: 4pt, photograph(name, figure-size), small(caption),
    ))
    grid(columns: (figure-size,) * figures.len() + (1fr,), gutter: 2.5mm, ..figures, facts)
    if eye.close_ups != () { close-ups(eye.close_ups) }
  })
  // These can exceed a page, so they stay outside the unbreakable section.
  for (label, value) in eye.remarks { par(text(7pt)[*#label:* #value]) }
}

#let findings(figure-size) = {
  for eye in data.eyes { eye-section(eye, figure-size) }
  block(above: 12pt, legend(data.legend))
}

// Use the largest figures that fit the rest of the page; if none does, continue on the next one.
#context {
  let available-height = page.height - page.margin.bottom.length - here().position().y - 5mm
  let width = page.width - (page.margin.left + page.margin.right).length
  let fits(size) = measure(findings(size), width: width).height <= available-height
  let size = range(62, 40, step: -3).map(size => size * 1mm).find(fits)
  findings(if size == none { 56mm } else { size })
}
