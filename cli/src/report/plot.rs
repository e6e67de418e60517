//! Replicas over time, one chart for each fleet.

use anyhow::ensure;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::figures::{HOUR, Report, Step};
use super::view::total_seconds;

const FONT: &str = "sans-serif";
const SIZE: (u32, u32) = (960, 340);
const MOST_CHARTS: usize = 50;
const GRID: RGBColor = RGBColor(232, 232, 232);
const MEASURED: RGBColor = RGBColor(213, 94, 0);
const PREDICTED: RGBColor = RGBColor(0, 114, 178);

pub(super) fn svg(reports: &[&Report]) -> anyhow::Result<String> {
    ensure!(reports.len() <= MOST_CHARTS, "a plot holds {MOST_CHARTS} fleets at most; name one");
    let mut svg = String::new();
    let size = (SIZE.0, SIZE.1 * reports.len() as u32);
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, report) in page.split_evenly((reports.len(), 1)).iter().zip(reports) {
        draw(area, report)?;
    }
    page.present()?;
    drop(page);
    Ok(svg)
}

fn draw(area: &DrawingArea<SVGBackend, Shift>, report: &Report) -> anyhow::Result<()> {
    let seconds = total_seconds(&report.timeline) as f64;
    let (unit, unit_seconds) = match seconds / HOUR {
        ..3.0 => ("minutes ago", 60.0),
        ..72.0 => ("hours ago", HOUR),
        _ => ("days ago", 24.0 * HOUR),
    };
    let heights = report.timeline.iter().map(|it| it.measured.max(it.predicted.unwrap_or(0.0)));
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{} {}/{}", report.kind, report.namespace, report.name), (FONT, 21))
        .margin(14)
        .x_label_area_size(42)
        .y_label_area_size(56)
        .build_cartesian_2d(-seconds / unit_seconds..0.0, 0.0..heights.fold(1.0, f64::max) * 1.3)?;
    let ago = |time: &f64| format!("{}", (time.abs() * 100.0).round() / 100.0);
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(GRID).label_style((FONT, 15));
    mesh.x_label_formatter(&ago).x_desc(unit).y_desc("replicas").y_labels(6).draw()?;

    let line = |value: fn(&Step) -> Option<f64>| -> Option<Vec<(f64, f64)>> {
        let (mut time, mut points) = (-seconds, Vec::new());
        for step in &report.timeline {
            points.push((time / unit_seconds, value(step)?));
            time += step.seconds as f64;
            points.push((time / unit_seconds, value(step)?));
        }
        Some(points)
    };
    for (label, colour, points) in [
        ("Under Weir (predicted)", PREDICTED, line(|step| step.predicted)),
        ("What ran (measured)", MEASURED, line(|step| Some(step.measured))),
    ] {
        let Some(points) = points else { continue };
        let style = colour.stroke_width(2);
        let key = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style);
        chart.draw_series(LineSeries::new(points, style))?.label(label).legend(key);
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperRight).label_font((FONT, 15)).draw()?;
    Ok(())
}
