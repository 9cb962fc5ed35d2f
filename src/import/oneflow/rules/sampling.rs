//! Upsampling, and reading an image at the points of a grid.

use tosalize_dialects::nn::Layout;
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{
    AxisResize, Border, Coordinates, Filter, Kernel, Rounding, Taps,
};

use super::{dims, layout};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;
use crate::import::shared;

const LINE: &[&str] = &["scale_factor"];
const PLANE: &[&str] = &["height_scale", "width_scale"];
const VOLUME: &[&str] = &["depth_scale", "height_scale", "width_scale"];
const CUBIC: Kernel = Kernel::Cubic(-0.75);
const NEAREST: Filter = Filter::Nearest(Rounding::Down);

pub const RULES: &[Rule] = &[
    one("affine_grid", |n| shared::affine_grid(n, &dims(n, "size")?, 0.0)),
    one("grid_sample", grid_sample),
    one("upsample_bicubic_2d", |n| upsample(n, PLANE, Filter::plain(CUBIC))),
    one("upsample_bilinear_2d", |n| upsample(n, PLANE, Filter::plain(Kernel::Linear))),
    one("upsample_linear_1d", |n| upsample(n, LINE, Filter::plain(Kernel::Linear))),
    one("upsample_nearest_1d", |n| upsample(n, LINE, NEAREST)),
    one("upsample_nearest_2d", |n| upsample(n, PLANE, NEAREST)),
    one("upsample_nearest_3d", |n| upsample(n, VOLUME, NEAREST)),
    one("upsample_trilinear_3d", |n| upsample(n, VOLUME, Filter::plain(Kernel::Linear))),
];

fn upsample<'b>(n: &Node<'_, 'b>, scales: &[&str], filter: Filter) -> Result<Val<'b>> {
    let (x, corners, sizes) = (
        n.x(),
        n.flag("align_corners", false),
        n.get::<Vec<usize>>("output_size").unwrap_or_default(),
    );
    ensure!(
        x.rank() == scales.len() + 2
            && layout(n)? == Layout::Nchw
            && [0, scales.len()].contains(&sizes.len()),
        "it needs a channels_first input of rank {}, and a size or a scale for each spatial axis",
        scales.len() + 2
    );
    let is_volume = scales.len() == 3;
    let resize = |(axis, scale): (usize, &str)| {
        let (from, scale, number) =
            (x.fixed_dim(axis)? as f64, n.float(scale, 1.0), |value: f64| {
                n.builder.scalar(DType::F32, value)
            });
        let (to, scale) = sizes
            .get(axis - 2)
            .map_or(((from * scale).floor(), scale), |&size| (size as f64, size as f64 / from));
        let is_nearest = matches!(filter, Filter::Nearest(_));
        let step = match 1.0 / scale {
            _ if corners => number(from - 1.0) / (to - 1.0).max(1.0),
            // OneFlow multiplies in f64, except in a volume. A step that is rounded down would
            // miss whole positions.
            step if is_nearest && !is_volume && f64::from(step as f32) < step => {
                number((step as f32).next_up().into())
            }
            step => number(step),
        };
        let centres = !corners && !is_nearest;
        Ok(AxisResize {
            axis,
            length: Dim::from(to as i64),
            scale: Some(scale as f32),
            coordinates: Coordinates::Steps { step, ahead: centres, back: centres },
        })
    };
    let axes = (2..).zip(scales.iter().copied()).map(resize).collect::<Result<Vec<_>>>()?;
    // Only the kernels for volumes apply scales that change no size.
    let is_copy = !is_volume && axes.iter().all(|resize| resize.length == x.dim(resize.axis));
    Ok(if is_copy { x } else { x.resize(&axes, filter) })
}

fn grid_sample<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let modes = [("bilinear", Some(Kernel::Linear)), ("nearest", None), ("bicubic", Some(CUBIC))];
    shared::grid_sample(n, n.choice("interpolation_mode", &modes)?, nearest)
}

/// A point is brought inside first, and then a tie goes away from zero.
fn nearest<'b>(points: Val<'b>, size: Dim, border: Option<Border>) -> Taps<'b> {
    let fraction = points - points.floor();
    let [lower, upper] = [fraction.greater(0.5), fraction.at_least(0.5)]
        .map(|rises| rises.select(points.ceil(), points.floor()));
    let Some(border) = border else { return Taps::at(points.less(0.0).select(lower, upper)) };
    let [lower, upper] = [lower, upper].map(Taps::at);
    let inside = |taps: Taps<'b>| border.inside(taps.positions, size);
    Taps { positions: inside(lower).max(inside(upper)), ..lower }
}
