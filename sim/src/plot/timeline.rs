//! Replicas and waiting over time, for Weir and the best of the peers.

use std::ops::Range;

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::{Area, Drawn, FONT, GRID, MUTED, colour, legend};
use crate::{Scenario, Sweep, Trace};

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

const DEMAND: RGBColor = RGBColor(205, 205, 205);

pub(super) fn draw(area: &Area, trace: &Trace, scenario: &Scenario, sweeps: &[Sweep]) -> Drawn {
    let shown = shown(sweeps, scenario.goal);
    let Some(first) = shown.first().map(|sweep| &sweep.best().outcome.timeline) else {
        return Ok(());
    };
    let (slice, slices) = (first.slice_seconds, first.mean_replicas.len());
    let (unit, unit_seconds) = match slice * slices as f64 {
        ..600.0 => ("seconds", 1.0),
        ..10_800.0 => ("minutes", 60.0),
        _ => ("hours", 3600.0),
    };
    let time = |index: usize| index as f64 * slice / unit_seconds;
    let over_time = |values: &[f64], most: f64| -> Vec<(f64, f64)> {
        values.iter().enumerate().map(|(index, value)| (time(index), value.min(most))).collect()
    };
    let demand: Vec<f64> = (0..slices)
        .map(|index| trace.between(index as f64 * slice, (index + 1) as f64 * slice))
        .map(|requests| scenario.least_seconds(requests) / slice)
        .collect();
    let sizes = shown.iter().flat_map(|sweep| &sweep.best().outcome.timeline.mean_replicas);
    let tallest = sizes.copied().fold(1.0, f64::max) * 1.15;
    let deadline = scenario.deadline.as_secs_f64();
    let longest = (deadline * 4.0).max(1e-3);

    let (area, side) = area.split_horizontally(745);
    let (upper, lower) = area.split_vertically(300);
    let mut replicas = chart(&upper, "Replicas", "", 0.0..time(slices), tallest)?;
    let mut waits =
        chart(&lower, "Longest time to first token (s)", unit, 0.0..time(slices), longest)?;
    let mut outline = over_time(&demand, tallest);
    outline.extend([(time(slices - 1), 0.0), (0.0, 0.0)]);
    replicas.draw_series([Polygon::new(outline, DEMAND)])?;
    let ends = [(0.0, deadline), (time(slices), deadline)];
    waits.draw_series(DashedLineSeries::new(ends, 5, 4, MUTED.into()))?;
    for (row, sweep) in shown.iter().enumerate().rev() {
        let (timeline, colour) = (&sweep.best().outcome.timeline, colour(sweep.policy));
        let sizes = over_time(&timeline.mean_replicas, tallest);
        replicas.draw_series(LineSeries::new(sizes, colour.stroke_width(2)))?;
        waits.draw_series(LineSeries::new(over_time(&timeline.worst_wait, longest), colour))?;
        legend(&side, row, colour, &sweep.policy.to_string())?;
    }
    legend(&side, shown.len(), DEMAND, "work offered")
}

/// More lines than these would be a tangle.
fn shown(sweeps: &[Sweep], goal: f64) -> Vec<&Sweep> {
    let rank = |sweep: &Sweep| {
        let outcome = &sweep.best().outcome;
        (-outcome.attainment.min(goal), outcome.mean_replicas)
    };
    let (peers, mut ours): (Vec<_>, Vec<_>) =
        sweeps.iter().partition(|sweep| sweep.policy.is_peer());
    ours.extend(peers.into_iter().reduce(|a, b| if rank(b) < rank(a) { b } else { a }));
    ours
}

fn chart<'a, 'b>(
    area: &'a Area<'b>,
    title: &str,
    unit: &str,
    time: Range<f64>,
    top: f64,
) -> Result<Chart<'a, 'b>, DrawingAreaErrorKind<std::io::Error>> {
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 21))
        .margin(14)
        .margin_bottom(4)
        .x_label_area_size(if unit.is_empty() { 22 } else { 42 })
        .y_label_area_size(72)
        .build_cartesian_2d(time, 0.0..top)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(GRID).label_style((FONT, 15));
    mesh.y_labels(6).x_desc(unit).draw()?;
    Ok(chart)
}
