//! Answers each second through one overload, as an SVG with a panel for each contender.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::Contender;
use crate::simulation::Scenario;

const SCENARIO: &str = "3 workers left";

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const ADAPTIVE: RGBColor = RGBColor(0, 120, 90);
const OTHERS: RGBColor = RGBColor(0, 114, 178);
const CAPACITY: RGBColor = RGBColor(213, 94, 0);

pub fn draw(
    path: &str,
    scenarios: &[Scenario],
    contenders: &[Contender],
) -> Result<(), Box<dyn Error>> {
    let row = scenarios.iter().position(|s| s.name == SCENARIO).ok_or("no scenario to draw")?;
    let Scenario { calm, trouble, .. } = &scenarios[row];
    let page = SVGBackend::new(path, (900, 640)).into_drawing_area();
    page.fill(&WHITE)?;
    let title = format!(
        "Answers each second to {} calls a second, while {} of {} workers are left (grey)",
        trouble.calls_per_second, trouble.workers, calm.workers
    );
    let (heading, panels) = page.split_vertically(62);
    heading.draw(&Text::new(title, (45, 12), ("sans-serif", 21)))?;
    heading.draw(&PathElement::new([(45, 47), (69, 47)], CAPACITY.stroke_width(2)))?;
    let legend =
        "Capacity. Each percentage is the share of it that reached callers during the overload.";
    heading.draw(&Text::new(legend, (76, 41), ("sans-serif", 16)))?;
    for (area, contender) in panels.split_evenly((3, 3)).iter().zip(contenders) {
        draw_panel(area, &scenarios[row], contender, row)?;
    }
    Ok(page.present()?)
}

fn draw_panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    scenario: &Scenario,
    contender: &Contender,
    row: usize,
) -> Result<(), Box<dyn Error>> {
    let record = contender.records[row]
        .iter()
        .max_by(|a, b| a.share_of_capacity().total_cmp(&b.share_of_capacity()))
        .ok_or("no record to draw")?;
    let (calm, reduced) = (scenario.calm.capacity(), scenario.trouble.capacity());
    let (trouble, end, top) = (scenario.in_trouble(), scenario.length(), 1.1 * calm);
    let caption = format!("{}: {:.0}%", contender.name, 100.0 * record.share_of_capacity());
    let mut chart = ChartBuilder::on(area)
        .caption(caption, ("sans-serif", 17))
        .margin(8)
        .margin_right(18)
        .x_label_area_size(22)
        .y_label_area_size(36)
        .build_cartesian_2d(0.0..end, 0.0..top)?;
    let grey = [(trouble.start, top), (trouble.end, 0.0)];
    chart.draw_series([Rectangle::new(grey, BLACK.mix(0.07).filled())])?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_labels(7)
        .y_labels(6)
        .label_style(("sans-serif", 13))
        .x_label_formatter(&|second| format!("{second:.0} s"))
        .y_label_formatter(&|answers| format!("{answers:.0}"))
        .draw()?;

    let steps = [
        (0.0, trouble.start, calm),
        (trouble.start, trouble.end, reduced),
        (trouble.end, end, calm),
    ];
    let capacity = steps.into_iter().flat_map(|(from, to, level)| [(from, level), (to, level)]);
    chart.draw_series(LineSeries::new(capacity, CAPACITY.stroke_width(2)))?;
    let answers = (0..).zip(record.answers_each_second());
    let points = answers.map(|(second, answers)| (f64::from(second) + 0.5, answers.into()));
    let colour = if contender.name == "default" { ADAPTIVE } else { OTHERS };
    chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
    Ok(())
}
