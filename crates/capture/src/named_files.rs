//! Reading the settings, and opening for the main process the files that they name, and no others.

use std::{
    env,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use sensor_host::{channel::Channel, config_files::read_sources, files::Access, host::canonical};
use sensor_model::config::{Config, Sources};

use crate::{
    careful_open,
    protocol::{Failure, FileRequest, PathBytes, Setup, Task},
};

pub struct NamedFiles {
    /// None under `run`, which has no reload. Otherwise the file that an option names, if any.
    config_file: Option<Option<PathBuf>>,
    own_files: Vec<String>,
    option_files: Vec<(PathBuf, Access)>,
    settings: Mutex<Settings>,
}

struct Settings {
    in_force: Arc<Config>,
    /// The same, or else newer ones that the main process has yet to accept.
    latest: Arc<Config>,
    /// A change to any of these is a floor.
    protected: Arc<[String]>,
}

impl NamedFiles {
    pub fn new(setup: &Setup, config: Arc<Config>) -> Self {
        let option_files =
            setup.option_files.iter().map(|(path, access)| (path.to_path(), *access));
        let config_file = match &setup.task {
            Task::Daemon { config_file, .. } => Some(config_file.as_ref().map(PathBytes::to_path)),
            Task::Run { .. } => None,
        };
        let settings =
            Settings { in_force: config.clone(), latest: config, protected: Arc::default() };
        Self {
            config_file,
            own_files: setup.own_files.clone(),
            option_files: option_files.collect(),
            settings: settings.into(),
        }
    }

    /// Resolves the names of the sensor's own files, as the latest settings have them.
    pub fn find_protected(&self, sources: &Sources) {
        let config = self.lock().latest.clone();
        // An output may be a terminal or a pipe.
        let by_option = self
            .option_files
            .iter()
            .map(|(path, _)| &**path)
            .filter(|path| path.is_file() || !path.exists());
        let named = config.named_files().map(|file| file.as_ref()).chain(by_option).map(canonical);
        let program = env::current_exe().ok().map(|path| canonical(&path));
        let protected = self
            .own_files
            .iter()
            .chain(&sources.places)
            .cloned()
            .chain(named)
            .chain(program)
            .collect();
        self.lock().protected = protected;
    }

    pub fn protected(&self) -> Arc<[String]> {
        self.lock().protected.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn apply_latest(&self) -> Arc<Config> {
        let mut settings = self.lock();
        settings.in_force = settings.latest.clone();
        settings.in_force.clone()
    }

    fn is_named(&self, path: &Path, access: Access) -> bool {
        let settings = self.lock();
        let mut by_settings = settings.in_force.named_files().chain(settings.latest.named_files());
        self.option_files.iter().any(|named| (&*named.0, named.1) == (path, access))
            || (access == Access::Read && by_settings.any(|file| **file == *path))
    }

    fn read_settings(&self) -> Result<Sources, String> {
        let file = self.config_file.as_ref().ok_or("a `run` has no reload")?;
        let sources = read_sources(file.as_deref()).map_err(|error| error.to_string())?;
        let config = sources.config().map_err(|error| error.to_string())?;
        self.lock().latest = config.into();
        self.find_protected(&sources);
        Ok(sources)
    }

    /// Until the main process has gone.
    pub fn serve(&self, channel: &Channel) {
        while let Ok((request, _)) = channel.receive() {
            // Where it has gone, the next round ends the loop.
            let _ = match request {
                FileRequest::ReadSettings => channel.send(&self.read_settings(), &[]),
                FileRequest::Open(path, access) => {
                    let path = path.to_path();
                    match self.is_named(&path, access).then(|| careful_open::open(&path, access)) {
                        Some(Ok(file)) => {
                            channel.send(&Some(Ok::<_, Failure>(())), &[file.as_fd()])
                        }
                        other => {
                            let answer =
                                other.map(|opened| opened.map(drop).map_err(Failure::from));
                            channel.send(&answer, &[])
                        }
                    }
                }
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;

    #[test]
    fn only_a_file_that_is_named_is_opened_and_only_as_it_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let [key, output, other] = ["key", "output", "other"].map(|name| folder.path().join(name));
        [&key, &other].iter().for_each(|file| fs::write(file, "decoy").unwrap());
        let sources = Sources {
            files: vec![("file".into(), format!("key_file = {key:?}"))],
            places: Vec::new(),
        };
        let task = Task::Daemon { config_file: None, state_folder: (&other).into(), scope: None };
        let option_files = vec![((&output).into(), Access::Append)];
        let setup = Setup { sources, own_files: Vec::new(), option_files, task };
        let named = NamedFiles::new(&setup, setup.sources.config().unwrap().into());
        let (ours, theirs) = Channel::pair().unwrap();
        thread::spawn(move || named.serve(&Channel::new(theirs)));
        for (path, access, count) in [
            (&key, Access::Read, 1),
            (&key, Access::Append, 0),
            (&output, Access::Append, 1),
            (&output, Access::Read, 0),
            (&other, Access::Read, 0),
        ] {
            ours.send(&FileRequest::Open(path.into(), access), &[]).unwrap();
            let (_, opened): (Option<Result<(), Failure>>, _) = ours.receive().unwrap();
            assert_eq!(opened.len(), count, "{path:?}");
        }
    }
}
