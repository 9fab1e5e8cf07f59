//! Limits a node's annotations, since each write takes the controller's job lock.
#![forbid(unsafe_code)]

use std::{
    io::{self, Read, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::log_file::open_locked;

const FOR_NODE_PER_MINUTE: usize = 60;
const FOR_USER_PER_MINUTE: usize = 30;
/// A user gets so many even when others have used up the node's.
const ASSURED_PER_MINUTE: usize = 4;
const FOR_ARRAY: usize = 16;
/// Job ids come round again, so an array is forgotten after this many seconds.
const ARRAY_MEMORY: u64 = 6 * 3600;
const MOST_REMEMBERED: usize = 1000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Annotation {
    /// In seconds.
    pub time: u64,
    pub uid: u32,
    pub array: Option<u32>,
}

/// Whether `wanted` may be written. If so, it is added to the node's list in `path`.
pub fn admit(path: &Path, wanted: Annotation) -> io::Result<bool> {
    let mut file = open_locked(path)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let mut past: Vec<Annotation> = serde_json::from_slice(&bytes).unwrap_or_default();
    past.retain(|earlier| earlier.time.abs_diff(wanted.time) < ARRAY_MEMORY);

    let (mut on_node, mut by_user, mut for_array) = (0, 0, 0);
    for earlier in &past {
        let is_recent = earlier.time.abs_diff(wanted.time) < 60;
        let is_users = earlier.uid == wanted.uid;
        on_node += usize::from(is_recent);
        by_user += usize::from(is_recent && is_users);
        for_array +=
            usize::from(is_users && wanted.array.is_some() && earlier.array == wanted.array);
    }
    let allowed = if on_node < FOR_NODE_PER_MINUTE {
        FOR_USER_PER_MINUTE
    } else {
        ASSURED_PER_MINUTE
    };
    if by_user >= allowed || for_array >= FOR_ARRAY {
        return Ok(false);
    }

    past.push(wanted);
    let kept = &past[past.len().saturating_sub(MOST_REMEMBERED)..];
    file.set_len(0)?;
    // On a full /run the limit is lost, and the annotation is not.
    let _ = file.write_all(&serde_json::to_vec(kept)?);
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(folder: &Path, time: u64, uid: u32, array: Option<u32>) -> usize {
        (0..100)
            .filter(|_| admit(&folder.join("list"), Annotation { time, uid, array }).unwrap())
            .count()
    }

    #[test]
    fn no_two_users_can_use_up_a_thirds() {
        let folder = tempfile::tempdir().unwrap();
        let in_one_minute = [1, 2, 3].map(|uid| granted(folder.path(), 1000, uid, None));
        assert_eq!(
            in_one_minute,
            [FOR_USER_PER_MINUTE, FOR_USER_PER_MINUTE, ASSURED_PER_MINUTE]
        );
        assert_eq!(granted(folder.path(), 1060, 1, None), FOR_USER_PER_MINUTE);
    }

    #[test]
    fn an_array_is_not_taken_for_an_earlier_one_with_its_id() {
        let folder = tempfile::tempdir().unwrap();
        let of_array = |time, uid| granted(folder.path(), time, uid, Some(7));
        assert_eq!(
            [of_array(0, 1), of_array(60, 1), of_array(60, 2)],
            [FOR_ARRAY, 0, FOR_ARRAY]
        );
        assert_eq!(of_array(ARRAY_MEMORY, 1), FOR_ARRAY);
    }
}
