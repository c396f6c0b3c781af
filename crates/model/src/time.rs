//! Instants and spans. Neither reads a clock: time arrives in events.

use std::{fmt, str::FromStr, time::Duration};

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

const SECOND: i64 = 1_000_000_000;

/// Nanoseconds since 1970, which is also how it is stored. It displays as RFC 3339.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    BorshSerialize,
    BorshDeserialize,
)]
pub struct Time(pub i64);

impl Time {
    /// Zero where `earlier` is later.
    pub fn since(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0).max(0))
    }

    pub fn minus(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }

    pub fn plus(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // Every i64 of nanoseconds is within jiff's range.
        let instant = jiff::Timestamp::from_nanosecond(self.0.into()).unwrap_or_default();
        write!(formatter, "{instant:.6}")
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let nanoseconds = text
            .parse::<jiff::Timestamp>()
            .ok()
            .and_then(|timestamp| timestamp.as_nanosecond().try_into().ok());
        nanoseconds.filter(|nanoseconds| *nanoseconds >= 0).map(Self).ok_or_else(|| {
            format!(
                "`{}` is not a time; write one such as \"2026-01-31T12:00:00Z\"",
                crate::text::shorten(text, 60)
            )
        })
    }
}

/// For a time that records give in RFC 3339.
pub mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::Time;

    pub fn serialize<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(time)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

/// A length of time, written as `500ms`, `60s`, `6h` or `30d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(i64);

impl Span {
    pub const fn milliseconds(count: i64) -> Self {
        Self(count * (SECOND / 1000))
    }

    pub const fn seconds(count: i64) -> Self {
        Self(count * SECOND)
    }

    pub const fn hours(count: i64) -> Self {
        Self::seconds(count * 3600)
    }

    pub const fn days(count: i64) -> Self {
        Self::hours(count * 24)
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / SECOND as f64
    }

    /// In its two largest units.
    pub fn roughly(self) -> String {
        match self.0 / SECOND {
            seconds @ ..60 => format!("{seconds}s"),
            seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
            seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
            seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
        }
    }

    pub fn as_duration(self) -> Duration {
        Duration::from_nanos(self.0.unsigned_abs())
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        text.trim()
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(days_are_24_hours))
            .ok()
            .and_then(|duration| i64::try_from(duration.as_nanos()).ok())
            .filter(|nanoseconds| *nanoseconds > 0)
            .map(Self)
            .ok_or_else(|| {
                format!("`{text}` is not a duration; write one such as \"60s\", \"6h\" or \"30d\"")
            })
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        let units = [
            (86_400 * SECOND, "d"),
            (3600 * SECOND, "h"),
            (60 * SECOND, "m"),
            (SECOND, "s"),
            (1_000_000, "ms"),
        ];
        let (size, unit) =
            units.into_iter().find(|(size, _)| span.0 % size == 0).unwrap_or((1, "ns"));
        format!("{}{unit}", span.0 / size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_microseconds() {
        assert_eq!(Time(1_700_000_000 * SECOND).to_string(), "2023-11-14T22:13:20.000000Z");
        assert_eq!(Time(1_234_567_891).to_string(), "1970-01-01T00:00:01.234567Z");
    }

    #[test]
    fn spans_are_read_as_people_write_them() {
        for (text, normal) in
            [("60s", "1m"), ("1h 30m", "90m"), ("2 weeks", "14d"), ("0.5s", "500ms")]
        {
            assert_eq!(String::from(text.parse::<Span>().unwrap()), normal);
        }
        for text in ["", "60", "0s", "-1s", "soon", "1000 years"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
