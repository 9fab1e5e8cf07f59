//! The part that writes the man pages and shell completions, for `make install`.

use std::{fs, io, path::Path};

use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use super::Status;

/// Fills `share`, which is laid out as /usr/share is.
pub fn run(share: &Path) -> Status {
    let mut command = super::Command::command();
    let mut write = || -> io::Result<()> {
        let pages = share.join("man/man1");
        fs::create_dir_all(&pages)?;
        clap_mangen::generate_to(command.clone(), pages)?;
        for (shell, folder) in [
            (Shell::Bash, "bash-completion/completions"),
            (Shell::Zsh, "zsh/site-functions"),
            (Shell::Fish, "fish/vendor_completions.d"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "gpu-preflight", &mut script);
            fs::create_dir_all(share.join(folder))?;
            fs::write(
                share.join(folder).join(shell.file_name("gpu-preflight")),
                script,
            )?;
        }
        Ok(())
    };
    write()
        .map(|()| false)
        .map_err(|error| format!("{}: {error}", share.display()))
}
