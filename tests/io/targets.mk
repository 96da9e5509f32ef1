.PHONY: interchange
interchange: all
	"$$(tests/build/python.sh)" tests/io/interchange.py $(BUILD)/libtenlane.so
