//! CBOR as kube-apiserver writes it for custom resources.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ciborium::Value as Cbor;
use serde_json::Value;

use super::MAX_DEPTH;

/// The tag "self-described CBOR".
pub(super) const MAGIC: &[u8] = &[0xD9, 0xD9, 0xF7];
/// Marks bytes that are binary. Kubernetes writes text as byte strings without a tag.
const EXPECT_BASE64: u64 = 22;

pub(super) fn decode(bytes: &[u8]) -> Result<Value, String> {
    let item =
        ciborium::de::from_reader_with_recursion_limit(bytes, MAX_DEPTH).map_err(|error| match error {
            ciborium::de::Error::RecursionLimitExceeded => {
                format!("it is nested deeper than the limit of {MAX_DEPTH} levels")
            }
            _ => "its CBOR is cut short or malformed".to_owned(),
        });
    to_json(item?)
}

fn to_json(item: Cbor) -> Result<Value, String> {
    let entry = |(name, value): (Cbor, Cbor)| match to_json(name)? {
        Value::String(name) => Ok((name, to_json(value)?)),
        _ => Err("its CBOR has a map key that is no text".to_owned()),
    };
    Ok(match item {
        Cbor::Bool(truth) => truth.into(),
        Cbor::Integer(number) => i64::try_from(number).map_err(|_| "its CBOR has too large a number")?.into(),
        Cbor::Float(number) => number.into(),
        Cbor::Text(text) => text.into(),
        Cbor::Bytes(text) => String::from_utf8_lossy(&text).into(),
        Cbor::Tag(tag, inner) => match *inner {
            Cbor::Bytes(bytes) if tag == EXPECT_BASE64 => STANDARD.encode(bytes).into(),
            inner => to_json(inner)?,
        },
        Cbor::Array(items) => items.into_iter().map(to_json).collect::<Result<_, _>>()?,
        Cbor::Map(entries) => entries.into_iter().map(entry).collect::<Result<_, _>>()?,
        _ => Value::Null,
    })
}
