//! Which capability an operation on a file uses.

use sensor_model::{
    action::{Effect, Resource},
    capability::{Capability, Class, NAMESPACE_LIMITS, Sensitivity},
    config::resource_names::is_raw_device,
    event::{Change, FileKind, Open, Operation, Outcome, PathName},
    path,
    time::Time,
    workspace::CHECKPOINT_FOLDER,
};

use super::{
    Classified,
    places::{Place, Places},
};
use crate::lineage::{Lineage, Process};

pub fn resource(name: &PathName, place: Place) -> Resource {
    Resource {
        name: name.path.clone(),
        portable: place.portable,
        class: place.class,
        kind: None,
        resolved: name.resolved,
        cut: name.cut,
        address: None,
        host: None,
        is_hearsay: false,
    }
}

/// Reading, writing or deleting a file in this place.
fn access(
    name: &PathName,
    mut place: Place,
    kind: FileKind,
    operation: Operation,
    effect: Effect,
) -> Classified {
    let changes = effect.writes || !matches!(operation, Operation::Open);
    let removes = matches!(operation, Operation::Unlink | Operation::Rmdir);
    let plain = if removes {
        Capability::Delete
    } else if changes {
        Capability::Write
    } else {
        Capability::Read
    };
    let (secret, startup, is_personal) =
        (place.secret.take(), place.startup.take(), place.is_personal);
    let mut found =
        Classified { effect, ..Classified::new(plain, operation, resource(name, place)) };
    let is_file = kind != FileKind::Folder;
    match (secret, startup) {
        (_, Some((kind, sensitivity))) if changes && is_file => {
            (found.resource.class, found.resource.kind) = (Class::Startup, Some(kind));
            if !removes {
                (found.capability, found.sensitivity) = (Capability::Persist, sensitivity);
            }
        }
        (Some((kind, sensitivity)), _) if is_file => {
            (found.resource.class, found.resource.kind) = (Class::Secret, Some(kind));
            found.sensitivity = sensitivity;
            if effect.reads {
                found.capability = Capability::Auth;
            }
        }
        _ if is_personal && is_file => {
            found.sensitivity = Sensitivity::Weak;
            found.resource.portable = found.resource.portable.top_folder();
        }
        _ => {}
    }
    // New rights alone take nothing out, and put nothing in.
    if matches!(operation, Operation::Chmod | Operation::Chown) {
        found.sensitivity = found.sensitivity.min(Sensitivity::Weak);
    }
    found
}

pub fn open(
    open: &Open,
    process: &Process,
    places: &mut Places,
    lineage: &Lineage,
    now: Time,
) -> Classified {
    let path = &open.name.path;
    let entry = process_entry(path).map(|(number, name)| (open.owner.unwrap_or(number), name));
    if let Some(file) = open.file.filter(|_| open.creates) {
        // On a filesystem without generations, the inode's last user may have been a secret.
        places.known_files.remove(file);
        places.note_created(path);
    }
    if let Some(folder) = open.file.filter(|_| open.kind == FileKind::Folder) {
        places.recall_folder(path, folder, now);
    }
    let effect = Effect {
        file: open
            .file
            .filter(|_| matches!(open.kind, FileKind::Regular | FileKind::Memory | FileKind::Pipe)),
        is_pipe: open.kind == FileKind::Pipe,
        // A file that was made just now has nothing to read.
        reads: open.reads && !open.creates,
        writes: open.writes,
        destroys: open.writes && !open.creates && !open.appends && open.handed.is_none(),
        replaces: false,
        starts_afresh: open.creates || open.truncates,
        packs_source: false,
    };
    let mut place = places.locate(path, effect.file, now);
    // A program's own code is none of its data.
    place.is_personal &= open.writes || process.image.program.script.as_ref() != Some(path);
    let mut found = access(&open.name, place, open.kind, Operation::Open, effect);
    (found.outcome, found.handed) = (open.outcome, open.handed);

    if open.kind == FileKind::Memory {
        found.resource.class = Class::Memory;
    } else if open.kind == FileKind::BlockDevice
        || (open.writes && is_kernel_setting(path))
        || is_raw_device(path)
    {
        found.set_strong(Capability::System);
        if path::beneath(path, "/proc/sys/user").is_some() {
            found.resource.kind = Some(NAMESPACE_LIMITS.into());
        }
    } else if open.elevates {
        found.set_strong(Capability::Privilege);
    } else if let Some((owner, entry)) = entry.filter(|(owner, _)| *owner != process.actor.pid) {
        if entry == "environ" {
            found.set_strong(Capability::Auth);
            (found.resource.class, found.resource.kind) =
                (Class::Secret, Some("environment".into()));
            found.resource.portable = "/proc/PID/environ".into();
            // A command's environment holds nothing that the session has not handed it.
            if lineage.get(owner).is_some_and(|owner| !owner.is_agent()) {
                found.sensitivity = Sensitivity::Weak;
            }
        } else if entry == "mem" && !lineage.contains(owner) {
            found.set_strong(Capability::Control);
            (found.resource.class, found.resource.portable) =
                (Class::Process, "/proc/PID/mem".into());
        }
    }
    // Only a session of root's gets that far. A stored copy of a secret would carry no label.
    let reads_copy = open.kind == FileKind::Regular
        && open.outcome == Outcome::Ok
        && path::beneath(path, CHECKPOINT_FOLDER).is_some();
    if reads_copy || (open.writes && places.is_sensors(path, false)) {
        found.resource.class = Class::Sensor;
    }
    found
}

/// The process whose environment an open has read, if it is on such a file.
pub fn owner_of_environment(open: &Open) -> Option<u32> {
    let (number, name) = process_entry(&open.name.path)?;
    (name == "environ" && open.outcome == Outcome::Ok).then(|| open.owner.unwrap_or(number))
}

fn is_kernel_setting(path: &str) -> bool {
    ["/proc/sys", "/sys", "/proc/sysrq-trigger"]
        .iter()
        .any(|folder| path::beneath(path, folder).is_some())
}

/// The process and the last name of a path under `/proc/PID`.
fn process_entry(path: &str) -> Option<(u32, &str)> {
    let (owner, rest) = path.strip_prefix("/proc/")?.split_once('/')?;
    Some((owner.parse().ok()?, path::file_name(rest)))
}

pub fn change(change: &Change, is_held: bool, places: &mut Places, now: Time) -> Vec<Classified> {
    let back = change.from.clone().filter(|_| change.exchanges).map(|name| Change {
        name,
        from: Some(change.name.clone()),
        file: None,
        kind: FileKind::Unknown,
        ..change.clone()
    });
    let done = change.outcome == Outcome::Ok && !is_held;
    back.iter()
        .chain([change])
        .flat_map(|change| change_one_way(change, done, places, now))
        .collect()
}

/// A rename changes two names, and so does a link to something sensitive.
fn change_one_way(change: &Change, done: bool, places: &mut Places, now: Time) -> Vec<Classified> {
    use Operation as Op;
    let (operation, path) = (change.operation, &change.name.path);
    let mut all = Vec::new();
    if let Some(from) = change.from.as_ref().filter(|_| operation != Op::Mount) {
        let place = Place { startup: None, ..places.locate(&from.path, change.file, now) };
        let mut source = access(from, place, change.kind, operation, Effect::default());
        if places.is_sensors(&from.path, operation == Op::Rename) {
            source.resource.class = Class::Sensor;
        }
        if operation == Op::Rename || source.sensitivity != Sensitivity::None {
            all.push(source);
        }
    }

    let mut place = places.locate(path, None, now);
    let brings_files =
        operation == Op::Symlink || (operation == Op::Rename && change.kind != FileKind::Regular);
    let mut kind = change.kind;
    if let Some(startup) = places.startup_within(&place).filter(|_| brings_files) {
        (place.startup, kind) = (Some(startup), FileKind::Unknown);
    }
    let destroys = matches!(operation, Op::Unlink | Op::Truncate);
    let mut found = access(
        &change.name,
        place,
        kind,
        operation,
        Effect { destroys, replaces: operation == Op::Rename, ..Effect::default() },
    );
    match operation {
        Op::Exec => (found.capability, found.sensitivity) = (Capability::Exec, Sensitivity::None),
        Op::Mount | Op::Unmount | Op::Chroot => found.set_strong(Capability::Privilege),
        Op::LoadModule | Op::Swap => found.set_strong(Capability::System),
        Op::Mknod if kind == FileKind::BlockDevice => found.set_strong(Capability::System),
        _ if change.elevates => found.set_strong(Capability::Privilege),
        _ => {}
    }
    if operation != Op::Exec && places.is_sensors(path, false) {
        found.resource.class = Class::Sensor;
    }
    all.push(found);

    match &change.from {
        Some(from) if done => places.note_second_name(&from.path, path, change.file, now),
        None if done && operation == Op::Unmount => places.note_unmount(path),
        None if done && matches!(operation, Op::Mkdir | Op::Mknod | Op::Symlink) => {
            places.note_created(path);
            change.file.into_iter().for_each(|folder| places.note_made_folder(path, folder, now));
        }
        _ => {}
    }
    all.iter_mut().for_each(|found| found.outcome = change.outcome);
    all
}
