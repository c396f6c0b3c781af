//! Fuzzes the decoder that `DECODER` names. Its seeds are written to the folder that `SEEDS` names.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use agent_sensor::fuzzing::{TARGETS, Target, seeds};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let (name, folder) = (env::var("DECODER").expect("DECODER"), env::var("SEEDS").expect("SEEDS"));
    for (index, (_, seed)) in
        seeds().into_iter().filter(|(decoder, _)| *decoder == name).enumerate()
    {
        fs::write(Path::new(&folder).join(format!("seed-{index}")), seed)
            .expect("a writable SEEDS");
    }
    TARGETS.iter().find(|(decoder, _)| *decoder == name).expect("a known DECODER").1
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&TARGET); }, |bytes: &[u8]| {
    TARGET(bytes);
});
