//! Resize, and its forerunner Upsample.

use tosalize_dialects::{DType, Dim, Result, ensure, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{AxisResize, Coordinates, Filter, Kernel, Rounding};

use crate::import::node::{Node, axes_in};
use crate::import::rule::{Rule, one};

pub const RULES: &[Rule] = &[
    one("Resize", 10, |n| upsample(n, n.constant(1)?.tensor().floats())),
    one("Resize", 11, resize),
    one("Upsample", 1, |n| {
        upsample(n, vec![1.0, 1.0, n.need("height_scale")?, n.need("width_scale")?])
    }),
    one("Upsample", 7, |n| upsample(n, n.need("scales")?)),
    one("Upsample", 9, |n| upsample(n, n.constant(1)?.tensor().floats())),
];

/// The length and the scale of each axis.
type Targets = Vec<(Dim, Option<f32>)>;

fn scaled(x: Val, axes: &[usize], scales: &[f64]) -> Result<Targets> {
    ensure!(scales.len() == axes.len(), "{} scales do not suit {} axes", scales.len(), axes.len());
    let target = |(&axis, &scale): (&usize, &f64)| {
        ensure!(scale > 0.0 && scale.is_finite(), "a scale is {scale}, and must be positive");
        // Only a scale with few digits gives the same length in whole numbers as in f32.
        let length = match (scale * 256.0).fract() == 0.0 && x.dim(axis).int().is_none() {
            true => x.dim(axis) * (scale * 256.0) as i64 / 256,
            false => Dim::from((x.fixed_dim(axis)? as f32 * scale as f32) as i64),
        };
        Ok((length, Some(scale as f32)))
    };
    axes.iter().zip(scales).map(target).collect()
}

fn sized(n: &Node, axes: &[usize], policy: Option<fn(f32, f32) -> f32>) -> Result<Targets> {
    let (x, sizes) = (n.x(), n.dims(3)?);
    ensure!(sizes.len() == axes.len(), "{} sizes do not suit {} axes", sizes.len(), axes.len());
    let Some(policy) = policy else {
        return Ok(sizes.into_iter().map(|size| (size, None)).collect());
    };
    let lengths =
        axes.iter().map(|&axis| Ok(x.fixed_dim(axis)? as f32)).collect::<Result<Vec<_>>>()?;
    let scale = n
        .numbers(3)?
        .iter()
        .zip(&lengths)
        .map(|(&size, length)| size as f32 / length)
        .reduce(policy)
        .unwrap_or(1.0);
    Ok(lengths
        .iter()
        .map(|length| (Dim::from((length * scale).round() as i64), Some(scale)))
        .collect())
}

fn upsample<'b>(n: &Node<'_, 'b>, scales: Vec<f64>) -> Result<Val<'b>> {
    let (x, axes): (_, Vec<_>) = (n.x(), (0..n.x().rank()).collect());
    let axis = |((length, scale), axis)| AxisResize {
        axis,
        length,
        scale,
        coordinates: Coordinates::Asymmetric,
    };
    let axes: Vec<_> = scaled(x, &axes, &scales)?.into_iter().zip(0..).map(axis).collect();
    let axes = unless_a_copy(x, axes);
    if n.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])? {
        return Ok(x.resize(&axes, Filter::plain(Kernel::Linear)));
    }
    let (shrinking, growing): (Vec<_>, Vec<_>) =
        axes.iter().partition(|axis| axis.scale < Some(1.0));
    Ok(x.resize(&shrinking, Filter::Nearest(Rounding::Up))
        .resize(&growing, Filter::Nearest(Rounding::Down)))
}

fn resize<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, is_given) = (n.x(), |index| n.optional(index).is_some_and(|value| !value.is_empty()));
    let axes = n
        .get::<Vec<i64>>("axes")
        .map_or(Ok((0..x.rank()).collect()), |axes| axes_in(&axes, x.rank()))?;
    let policy = n.choice(
        "keep_aspect_ratio_policy",
        &[
            ("stretch", None),
            ("not_larger", Some(f32::min as fn(_, _) -> _)),
            ("not_smaller", Some(f32::max)),
        ],
    )?;
    let targets = match (is_given(2), is_given(3)) {
        (true, false) => scaled(x, &axes, &n.constant(2)?.tensor().floats())?,
        (false, true) => sized(n, &axes, policy)?,
        _ => return Err(problem!(Invalid, "it needs either scales or sizes")),
    };
    let axis = |(index, (length, scale))| {
        Ok(AxisResize {
            axis: axes[index],
            length,
            scale,
            coordinates: coordinates(n, index, axes.len())?,
        })
    };
    let axes = targets.into_iter().enumerate().map(axis).collect::<Result<Vec<_>>>()?;
    Ok(x.resize(&unless_a_copy(x, axes), filter(n)?))
}

/// ONNX Runtime and PyTorch copy a tensor that keeps its shape, whatever the scales are.
fn unless_a_copy<'b>(x: Val, axes: Vec<AxisResize<'b>>) -> Vec<AxisResize<'b>> {
    let stays = |resize: &AxisResize| {
        resize.length == x.dim(resize.axis)
            && !matches!(resize.coordinates, Coordinates::Crop { .. })
    };
    if axes.iter().all(stays) { vec![] } else { axes }
}

fn coordinates<'b>(n: &Node<'_, 'b>, index: usize, count: usize) -> Result<Coordinates<'b>> {
    let (region, outside) = (n.optional(1), n.float("extrapolation_value", 0.0));
    let modes = [
        ("half_pixel", Some(Coordinates::HalfPixel)),
        ("half_pixel_symmetric", Some(Coordinates::HalfPixelSymmetric)),
        ("pytorch_half_pixel", Some(Coordinates::HalfPixelOrFirst)),
        ("tf_half_pixel_for_nn", Some(Coordinates::HalfPixelAhead)),
        ("align_corners", Some(Coordinates::AlignCorners)),
        ("asymmetric", Some(Coordinates::Asymmetric)),
        ("tf_crop_and_resize", None),
    ];
    n.choice("coordinate_transformation_mode", &modes)?.map(Ok).unwrap_or_else(|| {
        let region = region
            .filter(|region| region.len() == 2 * count as i64)
            .ok_or_else(|| problem!(Invalid, "its roi needs a start and an end for each axis"))?;
        let [start, end] =
            [index, index + count].map(|at| region.flatten().pick(0, at).cast(DType::F32));
        Ok(Coordinates::Crop { start, end, outside })
    })
}

fn filter(n: &Node) -> Result<Filter> {
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
    ];
    let blend = |kernel| Filter::Blend {
        kernel,
        antialias: n.flag("antialias", false),
        exclude_outside: n.flag("exclude_outside", false),
    };
    let cubic = Kernel::Cubic(n.float("cubic_coeff_a", -0.75));
    n.choice(
        "mode",
        &[
            ("nearest", Filter::Nearest(n.choice("nearest_mode", &roundings)?)),
            ("linear", blend(Kernel::Linear)),
            ("cubic", blend(cubic)),
        ],
    )
}
