//! Values that check themselves as they are read, so that an error carries its line.

use std::{
    fmt,
    ops::Deref,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::time::Time;

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Fraction(pub f64);

impl TryFrom<f64> for Fraction {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        if (0.0..=1.0).contains(&value) {
            Ok(Self(value))
        } else {
            Err(format!("{value} is out of range; write a number from 0 to 1, such as 0.25"))
        }
    }
}

impl Deref for Fraction {
    type Target = f64;

    fn deref(&self) -> &f64 {
        &self.0
    }
}

/// A whole number from `LOW` to `HIGH`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Between<const LOW: u32, const HIGH: u32>(pub u32);

impl<const LOW: u32, const HIGH: u32> TryFrom<i64> for Between<LOW, HIGH> {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        let within = u32::try_from(value).ok().filter(|value| (LOW..=HIGH).contains(value));
        within.map(Self).ok_or_else(|| {
            format!("{value} is out of range; write a whole number from {LOW} to {HIGH}")
        })
    }
}

impl<const LOW: u32, const HIGH: u32> Deref for Between<LOW, HIGH> {
    type Target = u32;

    fn deref(&self) -> &u32 {
        &self.0
    }
}

/// The full path of a file. A relative one would mean another file to each reader of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct FileName(PathBuf);

impl TryFrom<PathBuf> for FileName {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let path = super::expand_home(&path);
        if path.is_absolute() {
            Ok(Self(path))
        } else {
            Err(format!("`{}` is a relative path; write it from `/` on", path.display()))
        }
    }
}

impl Deref for FileName {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// A string, or another TOML value as it is written.
pub(super) fn from_any<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}

/// The day on which a rule stops applying, at 00:00 UTC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Day(jiff::civil::Date);

impl Day {
    pub fn of(time: Time) -> Self {
        let instant = jiff::Timestamp::from_nanosecond(time.0.into()).unwrap_or_default();
        Self(jiff::tz::Offset::UTC.to_datetime(instant).date())
    }

    pub fn has_come(self, now: Time) -> bool {
        Self::of(now).0 >= self.0
    }
}

impl fmt::Display for Day {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Serialize for Day {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Day {
    /// Takes a TOML date, with or without quotes.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = from_any(deserializer)?;
        let problem =
            |_| de::Error::custom(format!("`{text}` is not a date; write one such as 2030-01-31"));
        text.parse().map(Self).map_err(problem)
    }
}
