//! The step's processes, and which of them have loaded something since they were last looked at.

use std::{collections::HashMap, time::Duration};

use nix::time::{ClockId, clock_gettime};

use crate::members::{Glance, Members};

pub const TICK: Duration = Duration::from_secs(1);
/// With the tick that a process gets to finish loading, a finding is still out within five seconds.
const LONGEST_PAUSE: Duration = Duration::from_millis(3500);
/// The pause is this many times what a sweep costs, which keeps the watcher under a thousandth of a
/// core.
const IDLE_PER_BUSY: u32 = 1500;

struct Entry {
    glance: Glance,
    /// It changed, and is due at the next sweep.
    is_loading: bool,
}

pub struct ProcessTable {
    members: Members,
    entries: HashMap<u32, Entry>,
}

pub struct Sweep {
    pub due: Vec<u32>,
    pub pause: Duration,
}

impl ProcessTable {
    pub fn new(members: Members) -> Self {
        Self {
            members,
            entries: HashMap::new(),
        }
    }

    pub fn sweep(&mut self) -> Sweep {
        let spent = || {
            clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
                .map(Duration::from)
                .unwrap_or_default()
        };
        let start = spent();
        let (mut entries, mut due) = (HashMap::new(), Vec::new());
        for pid in self.members.list() {
            let Some(glance) = Glance::of(pid) else {
                continue;
            };
            let before = self.entries.get(&pid);
            // A data loader's workers are copies of a process that is looked at anyway.
            let is_copy = || {
                self.entries
                    .get(&glance.parent)
                    .is_some_and(|parent| glance.is_fork_of(pid, &parent.glance))
            };
            let is_loading = before.map_or_else(
                || !is_copy(),
                |before| !glance.has_same_code(&before.glance),
            );
            due.extend(before.filter(|before| before.is_loading).map(|_| pid));
            entries.insert(pid, Entry { glance, is_loading });
        }
        self.entries = entries;
        let frugal = (spent().saturating_sub(start) * IDLE_PER_BUSY).clamp(TICK, LONGEST_PAUSE);
        Sweep {
            due,
            pause: if self.entries.values().any(|entry| entry.is_loading) {
                TICK
            } else {
                frugal
            },
        }
    }

    pub fn holds(&self, pid: u32) -> bool {
        self.entries.contains_key(&pid)
    }

    pub fn is_loading(&self, pid: u32) -> bool {
        self.entries.get(&pid).is_some_and(|entry| entry.is_loading)
    }

    /// The step has started another, whose processes are out of sight.
    pub fn has_srun(&self) -> bool {
        self.entries
            .values()
            .any(|entry| entry.glance.name == "srun")
    }
}
