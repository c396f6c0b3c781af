//! `agent-sensor schema`.

use clap::{Args, ValueEnum};
use schemars::schema_for;
use sensor_model::{
    heartbeat::Heartbeat,
    records::{ActionRecord, AlertRecord, SnapshotRecord},
};

use super::print;

#[derive(Args)]
pub struct Options {
    record: Record,
}

#[derive(Clone, Copy, ValueEnum)]
enum Record {
    Action,
    Alert,
    Snapshot,
    Heartbeat,
}

pub fn write(options: &Options) -> anyhow::Result<()> {
    let (kind, mut schema) = match options.record {
        Record::Action => ("action", schema_for!(ActionRecord)),
        Record::Alert => ("alert", schema_for!(AlertRecord)),
        Record::Snapshot => ("snapshot", schema_for!(SnapshotRecord)),
        Record::Heartbeat => ("heartbeat", schema_for!(Heartbeat)),
    };
    let name = format!("agent-sensor.{kind}.v1");
    if let Some(field) = schema.pointer_mut("/properties/schema") {
        field["const"] = name.as_str().into();
    }
    schema.insert("title".into(), name.into());
    print(serde_json::to_string_pretty(&schema)? + "\n")
}
