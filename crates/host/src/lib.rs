//! What any process of the sensor needs of its own machine: clocks, names of files, and the
//! log. None of it needs privilege or the network.

pub mod clock;
pub mod config_files;
pub mod console;
pub mod heap;
pub mod hints;
pub mod host;
pub mod losses;
pub mod paint;
pub mod progress;
pub mod view;
