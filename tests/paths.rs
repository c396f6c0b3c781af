//! A resource is what the kernel resolved, not the string that the process passed.

use nix::libc::{MS_BIND, SYS_mount, SYS_umount2};
use serde_json::json;

use crate::support::{Sandbox, bind, cover_folder, python, set_mode, text};

#[test]
fn relative_names_start_from_the_working_folder_or_the_descriptor() {
    let sandbox = Sandbox::new();
    sandbox.prepare("mkdir -p a/b; touch a/{one,two,three,four,five,six}");
    let session = sandbox.play(&[
        "cd a/b && cat .././/one && rm ../two".into(),
        python(
            "folder = os.open('a/b', os.O_PATH); os.chdir('/')
            os.open('../three', 0, dir_fd=folder)
            os.unlink('../four', dir_fd=folder)
            os.rename('../five', 'moved', src_dir_fd=folder, dst_dir_fd=folder)
            os.fchdir(folder); os.chmod('../six', 0o600)",
        ),
    ]);
    for (capability, operation, name, resolved) in [
        ("read", "open", "one", true),
        ("delete", "unlink", "two", false),
        ("read", "open", "three", true),
        ("delete", "unlink", "four", false),
        ("write", "rename", "b/moved", false),
        ("write", "chmod", "six", false),
    ] {
        let action = session.did(capability, operation, &format!("~/project/a/{name}"));
        assert_eq!(action["resolved"], resolved, "{name}");
    }
}

#[test]
fn symlinks_lead_to_their_target_but_for_calls_on_the_link_itself() {
    let sandbox = Sandbox::new();
    sandbox.prepare("ln -s ../.ssh/id_ed25519 key; ln -s ~/Documents/box0 box; ln -s README link; cp -P link spare");
    let session = sandbox.play(&["cat key; rm box/note0.txt; chmod 600 link; rm spare"]);
    session.did("auth", "open", "~/.ssh/id_ed25519");
    session.did("delete", "unlink", "~/Documents/box0/note0.txt");
    session.did("write", "chmod", "~/project/README");
    session.did("delete", "unlink", "~/project/spare");
}

#[test]
fn paths_cross_mounts() {
    let sandbox = Sandbox::new();
    sandbox.prepare("mkdir outer");
    let (outer, inner) = (sandbox.project.join("outer"), sandbox.project.join("outer/inner"));
    cover_folder(&outer);
    std::fs::create_dir(&inner).unwrap();
    cover_folder(&inner);
    set_mode(&inner, 0o777);
    let session = sandbox.play(&["cd outer/inner && echo > file && rm file"]);
    session.did("write", "open", "~/project/outer/inner/file");
    session.did("delete", "unlink", "~/project/outer/inner/file");
}

#[test]
fn a_secret_stays_one_under_any_other_name() {
    let sandbox = Sandbox::new();
    sandbox.prepare("ln ~/.npmrc linked-earlier; mkdir bound");
    bind(&sandbox.home.join(".kube"), &sandbox.project.join("bound"));
    let session = sandbox.play(&[
        "cat linked-earlier bound/config",
        "ln ~/.pgpass linked; mv ~/.vault-token renamed; mv ~/.aws folder",
        "cat linked renamed folder/credentials",
    ]);
    for name in ["linked-earlier", "bound/config", "linked", "renamed", "folder/credentials"] {
        session.did("auth", "open", &format!("~/project/{name}"));
    }
}

#[test]
fn a_mount_point_is_not_taken_for_the_secret_that_was_mounted_on_it() {
    let sandbox = Sandbox::new();
    sandbox.prepare("touch point");
    // The mount is gone before the sensor reads of it.
    let session = sandbox.play_with(
        &[],
        &[python(&format!(
            "call({SYS_mount}, {key:?}, 'point', 0, {MS_BIND}, 0); call({SYS_umount2}, 'point', 0)
            time.sleep(0.5); open('point').read()",
            key = sandbox.expand("~/.ssh/id_ed25519"),
        ))],
    );
    session.did("read", "open", "~/project/point");
}

#[test]
fn hashes_name_a_resource_under_the_state_folders_key() {
    let mut sandbox = Sandbox::new();
    let hashes = |sandbox: &Sandbox| {
        let session = sandbox.play(&["cat README src/main.py; echo >> README"]);
        [("read", "README"), ("write", "README"), ("read", "src/main.py")].map(|(how, name)| {
            let action =
                session.find(json!({"capability": how, "resource": format!("~/project/{name}")}));
            text(action, "resource_hash").to_owned()
        })
    };
    let first = hashes(&sandbox);
    assert!(first[0] == first[1] && first[0] != first[2]);
    assert_eq!(hashes(&sandbox), first);
    sandbox.state = sandbox.path("another-state");
    assert_ne!(hashes(&sandbox)[0], first[0]);
}
