"""solve_storm.py FILE CONSTANTS PROPERTY: Storm builds and checks a PRISM model in its sound mode, to 1e-6."""

import json
import sys
import time

import stormpy


def main(path, constants, question):
    started = time.perf_counter()
    program = stormpy.parse_prism_program(path)
    if constants:
        program = stormpy.instantiate_constants(program, constants)[0]
    properties = stormpy.parse_properties(question, program)
    model = stormpy.build_model(program, properties)
    environment = stormpy.Environment()
    environment.solver().force_soundness = True
    result = stormpy.model_checking(model, properties[0], only_initial_states=True, environment=environment)
    value = float(result[model.initial_states[0]])
    print(json.dumps({"seconds": time.perf_counter() - started, "states": model.nr_states, "value": value}))


if __name__ == "__main__":
    main(*sys.argv[1:])
