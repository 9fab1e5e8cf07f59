# `build`, beside this file, defines tree, product_version and revision. Nothing is compiled here.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# EL8's rpm can unpack this.
%global _binary_payload w9.gzdio

Name: gpu-preflight
Version: %{product_version}
Release: %{revision}
Summary: Slurm plugin that checks a job's GPUs and MPI as it starts
License: MIT OR Apache-2.0

%description
It repairs the job's environment where that is safe, and otherwise names the
cause. Nothing happens until the plugin is added to Slurm's plugstack.conf.

%install
cp -a %{tree}/. %{buildroot}

%files
%dir /etc/gpu-preflight
%config(noreplace) /etc/gpu-preflight/config.toml
/usr/bin/gpu-preflight
/usr/lib/gpu-preflight
/usr/share/gpu-preflight
%doc /usr/share/doc/gpu-preflight
%doc /usr/share/man/man1/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
