#let report = json(bytes(sys.inputs.report))
#let (ink, quiet, rule, blue) = ("#1c2733", "#5b6774", "#d5dce3", "#1f5fa8").map(rgb)
#let tones = (good: rgb("#22745a"), caution: rgb("#9a6200"), bad: rgb("#b3322b"), unknown: rgb("#6b7785"))
#let several = report.chapters.len() > 1

#set document(title: report.title, date: none)
#set text(font: report.fonts, size: 9.5pt, fill: ink, lang: "en", hyphenate: false)
#set par(leading: 0.55em, spacing: 0.9em)
#set page("a4", margin: (x: 15mm, top: 16mm, bottom: 18mm), footer: context {
  set text(8pt, quiet)
  [#report.title · #report.dateline.first() #h(1fr) Page #counter(page).display("1 of 1", both: true)]
})
#show heading: set block(above: 1.6em, below: 0.8em)

// Each tone has its own shape as well as its own colour.
#let icon(tone, size) = box(baseline: 0.1 * size, {
  let paint = tones.at(tone)
  if tone == "good" { circle(radius: size / 2, fill: paint) }
  else if tone == "caution" { polygon(fill: paint, (0pt, size), (size / 2, 0pt), (size, size)) }
  else if tone == "bad" { square(size: size, fill: paint) }
  else { circle(radius: size / 2, stroke: paint) }
})

// A long name or path may break, so that it cannot run off the page.
#show regex("\S{32}"): word => [#word#box()]

#let cell(value) = if "tone" in value {
  box(text(tones.at(value.tone), weight: "bold")[#icon(value.tone, 6pt) #value.text])
} else if "steps" in value {
  let heights = (good: 3pt, caution: 5.5pt, bad: 8pt, unknown: 1pt)
  stack(dir: ltr, spacing: 0.6pt, ..value.steps.map(tone => pad(top: 8pt - heights.at(tone), rect(width: 3pt, height: heights.at(tone), fill: tones.at(tone)))))
} else {
  value.text
  for line in value.at("lines", default: ()) { linebreak(); text(quiet, line) }
}

#let draw-table(each) = block(breakable: each.rows.len() > 14 or calc.max(..each.longest) > 60, above: 1.2em, {
  if each.title != "" { block(sticky: true, below: 0.4em, strong(each.title)) }
  set text(8.5pt)
  // Long text shares what room is left; without any, the figures spread out.
  let prose = each.longest.any(length => length > 28)
  let widths = each.longest.zip(each.units).map(((length, unit)) => {
    if length > 28 { calc.sqrt(calc.min(length, 200)) * 1fr } else if prose or unit in ("text", "day") { auto } else { 1fr }
  })
  let headed = each.headings != ("",)
  table(
    columns: if widths.all(width => width == auto) { widths.slice(0, -1) + (1fr,) } else { widths },
    align: each.units.map(unit => if unit in ("text", "day", "month") { left } else { right }),
    inset: (x: 4pt, y: 3.5pt),
    stroke: (x, y) => (bottom: if y == 0 and headed { 0.6pt + quiet } else { 0.4pt + rule }),
    ..if headed { (table.header(..each.headings.map(heading => text(quiet, weight: "bold", heading))),) },
    ..each.rows.flatten().map(value => table.cell(breakable: false, cell(value))),
  )
  if each.note != "" { text(quiet, each.note) }
})

#let draw-headline(each) = {
  let paint = tones.at(each.tone)
  block(width: 100%, inset: 9pt, radius: 4pt, stroke: 0.6pt + paint, fill: paint.lighten(93%), {
    text(13pt, paint, weight: "bold")[#icon(each.tone, 10pt) #each.title]
    for reason in each.why { parbreak(); reason }
    if each.steps.len() > 0 {
      parbreak()
      strong[What to do]
      list(..each.steps.map(step => [#step.when \ #text(8pt, quiet, step.command)]))
    }
  })
}

#let draw-tile(each) = {
  text(8.5pt, quiet, weight: "bold", each.title)
  block(spacing: 0.6em, text(14pt, weight: "bold")[#if each.tone != none { icon(each.tone, 9pt) } #each.value])
  text(8.5pt, quiet, each.note)
}

#let draw-section(section) = for (kind, blocks) in section.runs {
  if kind == "tile" {
    grid(columns: (1fr,) * calc.min(blocks.len(), 5), inset: 7pt, stroke: 0.5pt + rule, ..blocks.map(draw-tile))
  } else if kind == "chart" {
    grid(columns: (1fr, 1fr), column-gutter: 14pt, row-gutter: 8pt, ..blocks.map(chart => grid.cell(
      colspan: if chart.alone { 2 } else { 1 },
      image(bytes(chart.svg), width: 100%, alt: chart.title),
    )))
  } else {
    for each in blocks {
      if kind == "table" { draw-table(each) }
      else if kind == "headline" { draw-headline(each) }
      else { block(sticky: section.runs.len() > 1 and kind == section.runs.first().kind, each) }
    }
  }
}

#text(9pt, blue, weight: "bold", tracking: 1pt)[RELIAX]
#block(above: 0.8em, text(19pt, weight: "bold", report.title))
#text(quiet, report.dateline.join(" · "))

#for (number, chapter) in report.chapters.enumerate() {
  let nested = several and chapter.name != ""
  if nested { pagebreak(weak: true); heading(chapter.name) }
  for (place, section) in chapter.sections.enumerate() {
    heading(level: if nested { 2 } else { 1 }, section.title)
    draw-section(section)
    if number == 0 and place == 0 and (several or chapter.sections.len() > 1) {
      pagebreak()
      outline(title: "Contents", indent: 1em)
    }
  }
}
