//! Protobuf's JSON, in which a number may be a string and an enum a name or a number.

use std::str::FromStr;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tosalize_dialects::{Result, problem};

/// The error has the line and the column.
pub fn parse<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| problem!(Invalid, "this is not {what}: {error}"))
}

pub fn as_number<T: FromStr>(value: &Value) -> Result<T, String> {
    let parsed = match value {
        // Protobuf takes 1.0 and 1e2 for integers.
        Value::Number(number) => {
            number.to_string().parse().ok().or_else(|| number.as_f64()?.to_string().parse().ok())
        }
        Value::String(text) => text.parse().ok(),
        _ => None,
    };
    parsed.ok_or_else(|| {
        format!("{:.40} is not a number of type {}", value.to_string(), std::any::type_name::<T>())
    })
}

/// `names` has the name of each number, from zero on.
pub fn as_enum(value: &Value, names: &[&str]) -> Result<i32, String> {
    let by_name = names.iter().position(|name| value == name).map(|index| index as i32);
    by_name.map_or_else(
        || as_number(value).map_err(|_| format!("{:.40} is not a known type", value.to_string())),
        Ok,
    )
}

pub fn one<'de, D: Deserializer<'de>, T>(
    input: D,
    convert: impl Fn(&Value) -> Result<T, String>,
) -> Result<T, D::Error> {
    convert(&Value::deserialize(input)?).map_err(D::Error::custom)
}

pub fn each<'de, D: Deserializer<'de>, T>(
    input: D,
    convert: impl Fn(&Value) -> Result<T, String>,
) -> Result<Vec<T>, D::Error> {
    Vec::<Value>::deserialize(input)?
        .iter()
        .map(convert)
        .collect::<Result<_, _>>()
        .map_err(D::Error::custom)
}

pub fn number<'de, D: Deserializer<'de>, T: FromStr>(input: D) -> Result<T, D::Error> {
    one(input, as_number)
}

pub fn some_number<'de, D: Deserializer<'de>, T: FromStr>(input: D) -> Result<Option<T>, D::Error> {
    number(input).map(Some)
}

pub fn numbers<'de, D: Deserializer<'de>, T: FromStr>(input: D) -> Result<Vec<T>, D::Error> {
    each(input, as_number)
}
