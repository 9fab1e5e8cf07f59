//! The socket pair between a step's plugin and its recorder.
//!
//! The plugin sends reports, one a packet, and shuts its side down when the last task has ended.
//! The recorder sends the two bytes below, and closes its side when the step need not wait for it.

/// Where the recorder finds its end.
pub const RECORDER_FD: i32 = 3;
/// Where a checker that may start the watcher finds the plugin's socket for it, and the task's stderr.
pub const WATCHER_FD: i32 = 3;
pub const WATCHER_OUTPUT_FD: i32 = 4;
/// A terminal's watcher closes this pipe once it listens on the task's PMI socket, which is at 5.
pub const WATCHER_READY_FD: i32 = 6;
/// The recorder has read its config and is listening.
pub const READY: u8 = b'R';
/// An annotation is on its way.
pub const ANNOTATING: u8 = b'A';
/// The largest report that the recorder reads.
pub const REPORT_LIMIT: usize = 32 << 10;
