//! Waiters and latency over time, as an SVG.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::record::Record;

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(213, 94, 0), RGBColor(230, 159, 0), RGBColor(86, 180, 233), RGBColor(0, 120, 90)];

struct Panel {
    title: String,
    range: Range<f64>,
    figure: fn(&Record, Range<f64>) -> f64,
    label: fn(&f64) -> String,
}

pub fn draw(path: &str, database: &str, records: &[&Record]) -> anyhow::Result<()> {
    let page = SVGBackend::new(path, (900, 600)).into_drawing_area();
    page.fill(&WHITE)?;
    let (plots, legend) = page.split_vertically(565);
    let (top, bottom) = plots.split_vertically(282);
    draw_panel(
        &top,
        records,
        Panel {
            title: format!(
                "Callers waiting for one of ten connections, while {database} is locked (grey)"
            ),
            range: 1.0..10_000.0,
            figure: |record, seconds| record.most_waiters(seconds).into(),
            label: |waiters| if *waiters <= 1.0 { "0-1".into() } else { format!("{waiters:.0}") },
        },
    )?;
    draw_panel(
        &bottom,
        records,
        Panel {
            title: "p99 time to an answer or an error, by when the caller arrived".into(),
            range: 0.001..40.0,
            figure: Record::p99,
            label: |seconds| {
                if *seconds < 1.0 {
                    format!("{:.0} ms", seconds * 1e3)
                } else {
                    format!("{seconds:.0} s")
                }
            },
        },
    )?;
    for ((record, colour), x) in records.iter().zip(COLOURS).zip((90..).step_by(200)) {
        legend.draw(&PathElement::new([(x, 15), (x + 24, 15)], colour.stroke_width(4)))?;
        legend.draw(&Text::new(record.name, (x + 30, 9), ("sans-serif", 17)))?;
    }
    Ok(page.present()?)
}

fn draw_panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    records: &[&Record],
    panel: Panel,
) -> anyhow::Result<()> {
    let Panel { title, range, figure, label } = panel;
    let timeline = records[0].timeline;
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 19))
        .margin(12)
        .x_label_area_size(24)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..timeline.end as f64, range.clone().log_scale())?;
    let stall = [(timeline.stall as f64, range.end), (timeline.recovery as f64, range.start)];
    chart.draw_series([Rectangle::new(stall, BLACK.mix(0.07).filled())])?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|second| format!("{second:.0} s"))
        .y_label_formatter(&label)
        .draw()?;
    for (record, colour) in records.iter().zip(COLOURS) {
        let points = (0..timeline.end * 2).map(|half| half as f64 / 2.0);
        let points = points
            .map(|at| (at + 0.25, figure(record, at..at + 0.5).clamp(range.start, range.end)));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
    }
    Ok(())
}
