//! How large an output file or a trace may grow.

use std::fs::File;

use sensor_model::config::Mebibytes;

/// It asks the file each time: other runs may append to it, and a rotation may empty it.
/// A pipe or a terminal has no size, and so no limit.
pub fn is_reached(file: &File, limit: Mebibytes) -> bool {
    file.metadata().is_ok_and(|metadata| {
        metadata.is_file() && metadata.len() >= limit.in_bytes().unsigned_abs()
    })
}

pub fn message(name: &str, limit: Mebibytes, outcome: &str) -> String {
    format!("{name} has reached {} MiB, and {outcome}. Raise `file_mib` under [export]", *limit)
}
