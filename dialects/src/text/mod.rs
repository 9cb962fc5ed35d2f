//! A text form for people: one operator on each line, with values numbered in order.
//!
//! ```text
//! graph(%0 "x": f32[n, 2]) {
//!   %1 = const [1.0, 0.5] : f32[1, 2]
//!   %2 = nn.mul(%0, %1) : f32[n, 2] @ "scale"
//!   %3 = tosa.reduce_sum(%2) axis=1 : f32[n, 1] @ "total"
//!   return %3 "y"
//! }
//! ```
//!
//! Attribute values are JSON, regions follow their operator as nested graphs, and `@` gives the
//! source node.

mod cursor;
mod parse;
mod print;

pub(crate) use cursor::{Cursor, Name};
pub use parse::parse;
pub use print::{Constants, Text};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printing_and_parsing_are_inverses() {
        let text = r#"graph(%0 "a \"b\"": f32[n, "odd name" + 1], %1 "c": bool[]) {
  assume 2 <= n
  %2 = const [-inf] : f32[1, 1]
  %3 = nn.clamp(%0) max="inf" min="0.0" : f32[n, "odd name" + 1] @ "relu"
  %4 = dims [2*n, 1] : shape[2]
  %5, %6 = tosa.cond_if(%1, %2) : f32[1, 1], f32[1, 1]
    graph(%7 "": f32[1, 1]) {
      %8 = tosa.reduce_max(%7) axis=0 nan_mode="IGNORE" : f32[1, 1]
      return %7 "", %8 ""
    }
    graph(%9 "": f32[1, 1]) {
      %10 = nn.pad(%9) pads=[[0,0],[0,"n - 1"]] value="1" : f32[1, n]
      check nn.add(%9, %9) wide=["f64","f64"]
      return %9 "", %9 ""
    }
  return %3 "y"
}
"#;
        assert_eq!(Text(&parse(text).unwrap(), Constants::Whole).to_string(), text);
    }

    #[test]
    fn an_error_gives_the_line_and_column() {
        let error = parse("graph() {\n  return %4 \"y\"\n}").unwrap_err();
        assert_eq!(error.message, "line 2, column 13: expected a value that is defined above");
    }
}
