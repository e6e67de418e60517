//! Draws a comparison as one SVG: the frontier above, the timeline below.

mod frontier;
mod timeline;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::{Policy, Scenario, Sweep, Trace};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

const FONT: &str = "sans-serif";
const GRID: RGBColor = RGBColor(232, 232, 232);
const MUTED: RGBColor = RGBColor(120, 120, 120);

pub fn plot(trace: &Trace, scenario: &Scenario, sweeps: &[Sweep]) -> std::io::Result<String> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (960, 900)).into_drawing_area();
    draw(page, trace, scenario, sweeps).map_err(std::io::Error::other)?;
    Ok(svg)
}

fn draw(page: Area, trace: &Trace, scenario: &Scenario, sweeps: &[Sweep]) -> Drawn {
    page.fill(&WHITE)?;
    let (top, bottom) = page.split_vertically(410);
    frontier::draw(&top, scenario, scenario.limit(trace), sweeps)?;
    timeline::draw(&bottom, trace, scenario, sweeps)?;
    page.present()
}

/// Okabe and Ito's palette, which colour-blind readers can tell apart.
fn colour(policy: Policy) -> RGBColor {
    match policy {
        Policy::Weir => RGBColor(0, 114, 178),
        Policy::WeirOnVllm => RGBColor(86, 180, 233),
        Policy::Fixed => RGBColor(0, 0, 0),
        Policy::HpaQueue => RGBColor(204, 121, 167),
        Policy::HpaTokensInQueue => RGBColor(136, 34, 85),
        Policy::HpaRequests => RGBColor(190, 175, 40),
        Policy::HpaRequestsDamped => RGBColor(230, 159, 0),
        Policy::KedaTokenRate => RGBColor(213, 94, 0),
        Policy::Kpa => RGBColor(0, 158, 115),
        Policy::LlmD => RGBColor(120, 120, 120),
    }
}

/// One line of a legend that stands beside its chart, where it hides no data.
fn legend(area: &Area, row: usize, colour: RGBColor, label: &str) -> Drawn {
    let y = 55 + 22 * row as i32;
    area.draw(&Rectangle::new([(0, y), (12, y + 12)], colour.filled()))?;
    area.draw(&Text::new(label, (18, y), (FONT, 16)))
}
