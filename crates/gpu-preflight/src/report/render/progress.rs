//! One line on stderr while logs are read, if that is a terminal and it takes a while.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_millis(200);
const CLEAR: &str = "\r\x1b[K";

pub struct Progress {
    /// `None` for a pipe.
    total: Option<u64>,
    /// `None` without a terminal.
    due: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new(total: Option<u64>) -> Self {
        Self {
            total,
            due: io::stderr()
                .is_terminal()
                .then(|| Instant::now() + INTERVAL),
            is_shown: false,
        }
    }

    pub fn at(&mut self, bytes: u64) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            let share = self
                .total
                .map(|total| format!(" ({}%)", (bytes * 100 / total.max(1)).min(100)));
            let _ = write!(
                io::stderr(),
                "{CLEAR}read {} MB{}",
                bytes / 1_000_000,
                share.unwrap_or_default()
            );
            (self.due, self.is_shown) = (Some(Instant::now() + INTERVAL), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "{CLEAR}");
        }
    }
}
