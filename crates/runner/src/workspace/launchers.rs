//! Launchers that have a daemon, another machine or a container start the work. No guard reaches it there.

use std::path::Path;
use std::{env, fs, io};

use super::scratch::Scratch;
use crate::launch::Launch;
use crate::platform;

/// Each with the subcommands that start work, as a shell's pattern for its arguments. Other uses are harmless.
const LAUNCHERS: [(&str, &str); 19] = [
    ("srun", ALWAYS),
    ("sbatch", ALWAYS),
    ("salloc", ALWAYS),
    ("qsub", ALWAYS),
    ("qrsh", ALWAYS),
    ("bsub", ALWAYS),
    ("jsrun", ALWAYS),
    ("aprun", ALWAYS),
    ("ssh", ALWAYS),
    ("pdsh", ALWAYS),
    ("systemd-run", ALWAYS),
    ("docker", CONTAINERS),
    ("docker-compose", CONTAINERS),
    ("podman", CONTAINERS),
    ("nerdctl", CONTAINERS),
    ("kubectl", CONTAINERS),
    ("apptainer", CONTAINERS),
    ("singularity", CONTAINERS),
    ("enroot", CONTAINERS),
];
const ALWAYS: &str = "*";
const CONTAINERS: &str = "*' run '* | *' exec '* | *' start '* | *' up '* | *' apply '* | *' create '*";
/// Programs whose arguments are another command.
const WRAPPERS: [&str; 14] = [
    "env", "time", "nice", "nohup", "timeout", "stdbuf", "taskset", "numactl", "setsid", "sudo", "sh", "bash", "zsh",
    "dash",
];
const NOTE: &str = "launcher";

fn name_of(word: &str) -> &str {
    Path::new(word).file_stem().and_then(|name| name.to_str()).unwrap_or(word)
}

fn launcher_named(word: &str) -> Option<&'static str> {
    let file = Path::new(word).file_name()?.to_str()?;
    LAUNCHERS.iter().map(|launcher| launcher.0).find(|name| file.trim_end_matches(".exe") == *name)
}

/// The launcher that `launch` is, or hands its work to in plain sight.
pub(crate) fn launcher_in(launch: &Launch) -> Option<&'static str> {
    let program = launch.program.to_string_lossy();
    if !WRAPPERS.contains(&name_of(&program)) {
        return launcher_named(&program);
    }
    let text = launch.args.iter().map(|arg| arg.to_string_lossy()).collect::<Vec<_>>().join(" ");
    // In each command of a shell's line, the program is the first word that is no wrapper, flag, number or variable.
    let leads_up = |word: &&str| {
        WRAPPERS.contains(&name_of(word))
            || *word == "exec"
            || word.contains('=')
            || !word.starts_with(is_start_of_name)
    };
    let commands = text.split([';', '&', '|', '\n', '(']);
    commands.filter_map(|command| command.split_whitespace().find(|word| !leads_up(word))).find_map(launcher_named)
}

/// Whether `launch` is a launcher of Slurm that does not say when it waits.
pub(crate) fn hides_its_queue(launch: &Launch) -> bool {
    let is_quiet = |word: &str| word == "-Q" || word == "--quiet";
    match launcher_in(launch) {
        Some("srun" | "salloc") => launch.args.iter().any(|arg| arg.to_string_lossy().split_whitespace().any(is_quiet)),
        launcher => launcher == Some("sbatch"),
    }
}

fn is_start_of_name(letter: char) -> bool {
    letter.is_alphabetic() || "/.~".contains(letter)
}

/// Whether a process with this command line is a launcher, or only waits for one.
pub(crate) fn mentions_launcher(command_line: &str) -> bool {
    command_line.split_whitespace().any(|word| launcher_named(word).is_some())
}

pub(super) fn why_out_of_reach(launcher: &str) -> String {
    format!("`{launcher}` starts the work where no guard reaches")
}

/// A script may call a launcher too. For each that is installed, this makes a program of its name that stops the call.
pub(super) fn install_stand_ins(scratch: &Scratch, launch: &Launch) -> io::Result<()> {
    let folders: Vec<_> = launch.variable("PATH").iter().flat_map(env::split_paths).collect();
    let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from).map_err(io::Error::other);
    let note = quoted(&scratch.notes().join(NOTE))?;
    fs::create_dir(scratch.stand_ins())?;
    for (name, starts_work) in LAUNCHERS {
        let Some(real) = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file()) else { continue };
        let real = quoted(&real)?;
        let script = format!(
            "#!/bin/sh\ncase \" $* \" in\n    ' --version ' | ' -V ') ;;\n    {starts_work}) echo {name} >{note}; exit 126 ;;\n\
             esac\nexec {real} \"$@\"\n"
        );
        let path = scratch.stand_ins().join(name);
        fs::write(&path, script).and_then(|()| platform::give_all_rights(&path))?;
    }
    Ok(())
}

/// The launcher that the last trial was stopped from calling.
pub(super) fn stopped(scratch: &Scratch) -> Option<String> {
    fs::read_to_string(scratch.notes().join(NOTE)).ok().map(|name| name.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_is_found_where_a_program_stands_and_nowhere_else() {
        let cases: [(&[&str], _); 8] = [
            (&["/usr/bin/srun", "-N2", "python", "train.py"], Some("srun")),
            (&["env", "A=1", "timeout", "-k", "5", "10m", "docker", "run", "image"], Some("docker")),
            (&["bash", "-lc", "module load cuda && exec srun python train.py"], Some("srun")),
            (&["sudo", "-E", "podman", "run", "image"], Some("podman")),
            (&["python", "train.py", "--name", "docker"], None),
            (&["env", "A=1", "python", "train.py", "--via", "ssh"], None),
            (&["sh", "-c", "python train.py --config docker"], None),
            (&["./srun.sh"], None),
        ];
        for (words, expected) in cases {
            assert_eq!(launcher_in(&Launch::new(words[0], &words[1..])), expected, "{words:?}");
        }
    }
}
