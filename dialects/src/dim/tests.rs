use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn dim(text: &str) -> Dim {
    text.parse().unwrap()
}

#[test]
fn equal_sizes_compare_equal() {
    assert_eq!(dim("768*b*(s + p)/(12*(s + p))"), dim("64*b"));
    assert_eq!(dim("((h + 1)/2 + 1)/2"), dim("(h + 3)/4"));
    assert_eq!(dim("(2*h + 3)/2"), dim("h + 1"));
    assert_eq!(dim("(2*h + 3)/4"), dim("(h + 1)/2"));
    assert_eq!(dim("min(s, 9223372036854775807)"), dim("s"));
    assert_eq!(dim("max(s + 1, s)"), dim("1 + s"));
}

#[test]
fn comparisons_see_into_divisions_and_extremes() {
    assert!(dim("2*(n/2)").at_most(dim("n")));
    assert!(dim("n").below(dim("3*(n/3) + 3")));
    assert!(dim("min(n, 7)").at_most(dim("max(n, m)")));
    assert!(!dim("n").at_most(dim("2*(n/2)")));
}

#[test]
fn overflow_and_runaway_growth_are_undefined() {
    assert!(!(Dim::from(1i64 << 32) * (1i64 << 32)).is_defined());
    assert!(!(dim("a") / 0).is_defined());
    assert!(!(0..40).fold(dim("a + b + 1"), |x, _| x * x).is_defined());
}

/// An expression, and its value in plain integers where a = 7, b = 12 and c = 1.
fn expressions() -> impl Strategy<Value = (Dim, i64)> {
    let leaf = prop_oneof![
        (-9i64..10).prop_map(|value| (Dim::from(value), value)),
        Just((Dim::symbol("a"), 7)),
        Just((Dim::symbol("b b"), 12)),
        Just((Dim::symbol("c"), 1)),
    ];
    leaf.prop_recursive(4, 16, 2, |inner| {
        (inner.clone(), inner, 0..7).prop_map(|((a, x), (b, y), op)| match op {
            0 => (a + b, x + y),
            1 => (a - b, x - y),
            2 => (a.min(b), x.min(y)),
            3 => (a.max(b), x.max(y)),
            4 | 5 if y != 0 => (a / b, (x as f64 / y as f64).floor() as i64),
            _ => (a * b, x * y),
        })
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Config::default() })]

    #[test]
    fn the_algebra_agrees_with_plain_integers((expression, value) in expressions()) {
        let sizes = |name: &str| Some(Dim::from(match name { "a" => 7, "b b" => 12, _ => 1 }));
        prop_assert_eq!(expression.substitute(&sizes), Dim::from(value));
        prop_assert!(!expression.differs(value));
        prop_assert_eq!(dim(&expression.to_string()), expression);
    }

    #[test]
    fn a_proved_order_holds_for_plain_integers((a, x) in expressions(), (b, y) in expressions()) {
        prop_assert!(!a.at_most(b) || x <= y);
        prop_assert!(!a.below(b) || x < y);
    }
}
