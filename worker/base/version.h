// The program's version. All ranks of a group must have the same one.
#pragma once

#define LOCKSTEP_VERSION "0.1.0"
