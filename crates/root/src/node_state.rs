//! What root remembers of the node's GPUs between jobs. Each note is void once the boot or the
//! driver changes.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use host::snapshot;
use nix::time::{ClockId, clock_gettime};
use preflight_core::model::health::{GpuHealth, Target};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use wire::state;

/// An examination that takes longer marks the node as slow. With persistence mode it takes
/// milliseconds.
pub const SLOW: Duration = Duration::from_millis(700);

pub enum Lock {
    Health,
    Numbering,
}

pub struct NodeState {
    folder: PathBuf,
    epoch: String,
}

#[derive(Serialize, Deserialize)]
struct Note<T> {
    epoch: String,
    written: Duration,
    value: T,
}

/// The time since boot, which no change of the clock moves.
fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME)
        .map(Duration::from)
        .unwrap_or_default()
}

impl NodeState {
    pub fn open() -> io::Result<Self> {
        let folder = Path::new(state::ROOT).join("node");
        state::make_folder(Path::new(state::ROOT), 0o755)?;
        state::make_folder(&folder, 0o700)?;
        Ok(Self {
            folder,
            epoch: snapshot::epoch(),
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name.replace('/', "_"))
    }

    /// The note called `name`, and its age.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<(T, Duration)> {
        let note: Note<T> = serde_json::from_slice(&fs::read(self.path(name)).ok()?).ok()?;
        Some((note.value, now().checked_sub(note.written)?)).filter(|_| note.epoch == self.epoch)
    }

    /// A note that cannot be written only costs a later job its time.
    pub fn write(&self, name: &str, value: impl Serialize) {
        let note = Note {
            epoch: self.epoch.clone(),
            written: now(),
            value,
        };
        let _ = state::replace(
            &self.path(name),
            &serde_json::to_vec(&note).unwrap_or_default(),
            0o600,
        );
    }

    pub fn remember(&self, gpu: &GpuHealth) {
        self.write(&name_of(&gpu.target), gpu);
    }

    /// The last examination of `target`, and its age.
    pub fn recall(&self, target: &Target) -> Option<(GpuHealth, Duration)> {
        self.read::<GpuHealth>(&name_of(target))
            .filter(|(gpu, _)| gpu.target == *target)
    }

    pub fn remember_pace(&self, examination: Duration) {
        self.write("slow", examination > SLOW);
    }

    pub fn is_slow(&self) -> bool {
        self.read("slow").is_some_and(|(is_slow, _)| is_slow)
    }

    /// The right to be the node's one NVML child of its kind, for whoever holds the file open. It
    /// waits for `limit` at most, and not for a holder that has had it for `patience`, so
    /// nobody waits for a stuck child twice.
    pub fn lock(
        &self,
        kind: Lock,
        limit: Duration,
        patience: Duration,
    ) -> io::Result<Option<File>> {
        let name = match kind {
            Lock::Health => "lock",
            Lock::Numbering => "lock for numbering",
        };
        let mut options = File::options();
        let mut file = options
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.path(name))?;
        let deadline = now() + limit;
        let mut is_last_try = false;
        loop {
            match file.try_lock() {
                Ok(()) => {
                    // On a full /run, others only wait longer than they need to.
                    let _ = file.write_all(&(now().as_millis() as u64).to_ne_bytes());
                    return Ok(Some(file));
                }
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if is_last_try => return Ok(None),
                Err(TryLockError::WouldBlock) => {}
            }
            // A holder that has just come may not have replaced the last one's time yet.
            thread::sleep(Duration::from_millis(2));
            let mut since = [0xff; 8];
            file.read_at(&mut since, 0)?;
            is_last_try =
                now() >= deadline.min(Duration::from_millis(u64::from_ne_bytes(since)) + patience);
        }
    }
}

fn name_of(target: &Target) -> String {
    format!(
        "gpu {}",
        target.uuid.clone().unwrap_or_else(|| target.name())
    )
}
