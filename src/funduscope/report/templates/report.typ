#import "common.typ": *
#show: page-layout.with(
  "Diabetic retinopathy report",
  data.image_name,
  [DD: disc diameters. A dash means not measured. #data.models],
)

#text(fill: muted, data.review)

#verdict-box(data.tone, data.verdict)[
  #data.evidence

  #if data.note != "" [*Reviewer's note:* #data.note]

  #small[Not assessed: #data.not_assessed.]
]

#block(breakable: false, grid(columns: (108mm, 1fr), gutter: 5mm, {
  photograph(data.overlay, 88mm)
  legend(data.legend)
  if data.warning != "" { par(small(data.warning)) }
}, [
  = Screening
  #table(columns: (auto, 1fr), ..data.screening.flatten())
  = Measurements
  #table(columns: (auto, 1fr), ..data.measurements.flatten())
]))

#if data.close_ups != () { section("Close-ups", close-ups(data.close_ups)) }

#block(breakable: false, table(
  columns: (1fr,) * data.lesion_columns.len(),
  table.header(..data.lesion_columns.map(name => small(strong(name)))),
  ..data.lesions.flatten(),
))

#section("ETDRS grid", {
  grid(columns: (1fr,) * 4, align: center, ..data.grids.map(entry => stack(
    spacing: 4pt, embedded-image(entry.file, height: 24mm), text(7.5pt, entry.title),
  )))
  small(data.grid_note)
})
