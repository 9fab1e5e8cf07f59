//! The JSON-lines file, which many recorders write at once.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::Path,
};

use crate::retention;

/// Opens `path` for this process alone, and follows no link in its place.
pub fn open_locked(path: &Path) -> io::Result<File> {
    // The file may be rolled over while we wait for its lock.
    for _ in 0..10 {
        let mut options = File::options();
        let file = options
            .read(true)
            .append(true)
            .create(true)
            .mode(0o640)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path)?;
        file.lock()?;
        let status = file.metadata()?;
        if !status.is_file() || status.nlink() > 1 {
            return Err(io::Error::other("not a plain file"));
        }
        if fs::symlink_metadata(path).is_ok_and(|now| now.ino() == status.ino()) {
            return Ok(file);
        }
    }
    Err(io::Error::other("it keeps being replaced"))
}

/// Adds one whole line or none. A file that would pass `max_bytes` is first renamed to `PATH.1`.
pub fn append(path: &Path, line: &str, max_bytes: u64) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o750)
            .create(folder)?;
    }
    let mut file = open_locked(path)?;
    let length = file.metadata()?.len();
    if length > 0 && length + line.len() as u64 >= max_bytes {
        let mut older = path.as_os_str().to_owned();
        older.push(".1");
        let carried = retention::carried_over(older.as_ref(), path, max_bytes / 4);
        fs::rename(path, older)?;
        file = open_locked(path)?;
        write_whole(&mut file, &carried)?;
    }
    write_whole(&mut file, format!("{line}\n").as_bytes())
}

/// A full disk leaves no half line for the next one to join.
fn write_whole(file: &mut File, lines: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all(lines)
        .inspect_err(|_| drop(file.set_len(length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_at_once_lose_no_line_across_a_rollover() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/records");
        std::thread::scope(|scope| {
            for writer in 0..8 {
                let path = &path;
                scope.spawn(move || {
                    (0..20).for_each(|line| {
                        append(path, &format!("{writer} {line:07}"), 1000).unwrap()
                    })
                });
            }
        });
        let [new, old] = ["new/records", "new/records.1"]
            .map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
        assert_eq!((old.len(), new.len()), (1000, 600));
    }

    #[test]
    fn one_users_flood_does_not_roll_anothers_record_away() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("records");
        let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        let record =
            |uid: u32, time: &str| format!(r#"{{"time":"{time}","uid":{uid},"source":"task"}}"#);
        append(&path, &record(7, &now), 2000).unwrap();
        append(&path, &record(8, "2001-01-01T00:00:00Z"), 2000).unwrap();
        for _ in 0..500 {
            append(&path, &record(9, &now), 2000).unwrap();
        }
        let kept = fs::read_to_string(&path).unwrap()
            + &fs::read_to_string(path.with_extension("1")).unwrap();
        assert!(kept.len() <= 4000);
        assert_eq!(
            [r#""uid":7"#, r#""uid":8"#].map(|user| kept.matches(user).count()),
            [1, 0]
        );
    }

    #[test]
    fn a_link_in_its_place_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, target) = (folder.path().join("records"), folder.path().join("target"));
        std::os::unix::fs::symlink(&target, &path).unwrap();
        assert!(append(&path, "line", 100).is_err() && !target.exists());
    }
}
