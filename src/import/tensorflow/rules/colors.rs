//! The colors of an image.

use tosalize_dialects::Result;
use tosalize_legalize::Val;

use super::triple;
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;

pub const RULES: &[Rule] = &[
    one("AdjustContrastv2", contrast),
    one("HSVToRGB", |n| converted(n.x(), to_rgb)),
    one("RGBToHSV", |n| converted(n.x(), to_hsv)),
];

fn contrast<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, factor) = (n.x_of_rank(3)?, n.input(1).reshape(&[]));
    Ok(x.in_f32(|x| {
        let mean = x.mean(x.rank() - 3..x.rank() - 1);
        (x - mean) * factor + mean
    }))
}

fn converted<'b>(x: Val<'b>, formula: fn([Val<'b>; 3]) -> [Val<'b>; 3]) -> Result<Val<'b>> {
    let channels = formula(triple(x.widened())?);
    Ok(x.builder.concat(&channels, x.rank() - 1).cast(x.dtype()))
}

fn to_hsv([red, green, blue]: [Val; 3]) -> [Val; 3] {
    let value = red.max(green).max(blue);
    let range = value - red.min(green).min(blue);
    let sixth = range.reciprocal() * (1.0 / 6.0);
    let hue = (sixth * (red - green) + 4.0 / 6.0)
        .except(green.equal(value), sixth * (blue - red) + 2.0 / 6.0)
        .except(red.equal(value), sixth * (green - blue));
    let hue = range.greater(0.0).select(hue, 0.0);
    [hue.except(hue.less(0.0), hue + 1.0), value.greater(0.0).select(range / value, 0.0), value]
}

fn to_rgb([hue, saturation, value]: [Val; 3]) -> [Val; 3] {
    let distance = |sixths: f64| (hue * 6.0 - sixths).abs();
    [distance(3.0) - 1.0, 2.0 - distance(2.0), 2.0 - distance(4.0)]
        .map(|share| (1.0 - saturation + saturation * share.clamp(0.0, 1.0)) * value)
}
