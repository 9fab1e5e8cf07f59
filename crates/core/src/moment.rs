//! Who is asking and when, and so what may be read, repaired and stopped.

use serde::{Deserialize, Serialize};
use wire::option::Mode;

use crate::model::record::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    /// The plugin, in a task whose program is about to start. A TaskProlog can still follow.
    TaskStart,
    /// The `task-prolog` command, which is not told the program.
    TaskProlog,
    /// The `run` command, in this mode. Nothing comes between it and the program.
    Run(Mode),
    /// The watcher, looking at a process that has started.
    Running,
    /// The inspector, looking back at the programs of a step that has failed.
    End,
    /// The `check` command, which reports all that it can and changes nothing.
    Check,
}

impl Moment {
    pub fn may_repair(self) -> bool {
        matches!(self, Self::TaskStart | Self::TaskProlog | Self::Run(_))
    }

    pub fn stage(self) -> Stage {
        match self {
            Self::TaskStart => Stage::Task,
            Self::TaskProlog => Stage::TaskProlog,
            Self::Run(_) => Stage::Run,
            Self::Running => Stage::Watcher,
            Self::End => Stage::End,
            Self::Check => Stage::Check,
        }
    }
}
