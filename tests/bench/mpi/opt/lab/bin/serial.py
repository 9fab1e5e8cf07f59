#!/usr/bin/python3
"""A script with the usual number of imports, none of which starts MPI."""

import argparse, collections.abc, csv, datetime, functools, glob, io, itertools, json, logging, math, os.path
import random, re, shutil, subprocess, sys, tempfile, time, warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator
