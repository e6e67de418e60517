//! A bound on the JSON values of one request. Parsed, the two bytes of `0,` take over a hundred.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use weir_service::ApiError;

use super::fields::invalid;

const MOST_VALUES: usize = 100_000;

#[derive(Default)]
pub(super) struct ValueBudget {
    spent: usize,
}

impl ValueBudget {
    /// Counts the items and members in `json`. What is malformed is left for its parser to refuse.
    pub(super) fn spend(&mut self, param: &str, json: &str) -> Result<(), ApiError> {
        let _ = Counter(&mut self.spent).deserialize(&mut serde_json::Deserializer::from_str(json));
        if self.spent > MOST_VALUES {
            let rule = format_args!("takes the request over {MOST_VALUES} JSON values; send fewer");
            return Err(invalid(param, rule));
        }
        Ok(())
    }
}

struct Counter<'a>(&'a mut usize);

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        *self.0 += 1;
        if *self.0 > MOST_VALUES {
            return Err(Error::custom("too many values"));
        }
        json.deserialize_any(self)
    }
}

macro_rules! accept_scalars {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    accept_scalars!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Counter(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while members.next_key::<IgnoredAny>()?.is_some() {
            members.next_value_seed(Counter(self.0))?;
        }
        Ok(())
    }
}
